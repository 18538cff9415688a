"""Speech for the tests of transcription, made by eSpeak NG."""

import ctypes
from functools import cache

import espeakng_loader
import numpy as np

RATE = 22_050
SYNCHRONOUS, BY_CHARACTER, UTF8 = 2, 1, 1
Receiver = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)


@cache
def _espeak():
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    data = espeakng_loader.get_data_path().encode()
    assert library.espeak_Initialize(SYNCHRONOUS, 0, data, 0) == RATE
    return library


def spoken(text, voice="en-us"):
    """float32 samples at `RATE`."""
    espeak, samples, encoded = _espeak(), [], text.encode()

    @Receiver
    def receive(wave, count, events):
        samples.extend(wave[:count])
        return 0

    espeak.espeak_SetSynthCallback(receive)
    assert espeak.espeak_SetVoiceByName(voice.encode()) == 0
    size = ctypes.c_size_t(len(encoded) + 1)
    assert espeak.espeak_Synth(encoded, size, 0, BY_CHARACTER, 0, UTF8, None, None) == 0
    return np.float32(samples) / 2**15
