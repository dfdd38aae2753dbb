"""usage: peer_features.py lhotse|kaldi-native-fbank RATE WAV_SCP ARK"""

import sys
from collections.abc import Callable
from pathlib import Path

import kaldiio
import numpy as np
import soundfile


def create_extractor(library: str, rate: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that computes 23 log filterbank features with `library`, from samples at `rate` Hz."""
    if library == "lhotse":
        from lhotse import Fbank, FbankConfig

        fbank = Fbank(FbankConfig(sampling_rate=rate, num_mel_bins=23, dither=0))
        return lambda samples: fbank.extract(samples, rate)
    import kaldi_native_fbank

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, 23

    def extract_features(samples: np.ndarray) -> np.ndarray:
        online = kaldi_native_fbank.OnlineFbank(options)
        online.accept_waveform(rate, samples.tolist())
        online.input_finished()
        return np.array([online.get_frame(frame) for frame in range(online.num_frames_ready)])

    return extract_features


if __name__ == "__main__":
    extract_features = create_extractor(sys.argv[1], int(sys.argv[2]))
    with kaldiio.WriteHelper(f"ark:{sys.argv[4]}") as write:
        for line in Path(sys.argv[3]).read_text().splitlines():
            utterance_id, path = line.split(maxsplit=1)
            write(utterance_id, extract_features(soundfile.read(path, dtype="float32")[0]))
