"""Methods on the spectra of long windows: sleep staging and connectivity."""
