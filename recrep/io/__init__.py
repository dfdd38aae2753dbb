"""Files: Kaldi tables, data directories, archives and audio."""
