"""Audio decoding: WAV, FLAC, SPHERE, lossy formats and the sound of videos."""
