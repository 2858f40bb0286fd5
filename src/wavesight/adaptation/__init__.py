"""Learning one link from labeled motion: samples, fitting, the adoption test and the assessment."""
