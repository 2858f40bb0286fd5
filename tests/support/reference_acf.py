"""The combined ACF the plain way, with SciPy: the speed baseline, and the kernel's reference in tests."""

import numpy as np
from scipy import fft


def compute_combined_acf(csi, rate_hz, window_s=0.5, hop_s=0.05, lags_s=0.1):
    """(window, lag): a float32 FFT per window and stream, weighted by each stream's lag-one value."""
    window, hop, lags = (round(seconds * rate_hz) for seconds in (window_s, hop_s, lags_s))
    power = np.ascontiguousarray((csi.real**2 + csi.imag**2).reshape(len(csi), -1).T, np.float32)
    size = fft.next_fast_len(window + lags, real=True)
    rows = []
    for end in range(window, len(csi) + 1, hop):
        part = power[:, end - window : end]
        spectrum = fft.rfft(part - part.mean(axis=1, keepdims=True), size)
        acf = fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, : lags + 1]
        acf /= acf[:, :1]
        rows.append(acf[:, 1] @ acf / acf[:, 1].sum())
    return np.array(rows)
