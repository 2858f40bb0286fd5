from .core.errors import WavesightError as WavesightError
from .core.recording import Recording as Recording
