"""The clinical decision support service, and the `ecg-cds` command."""

__version__ = "0.3.0"
