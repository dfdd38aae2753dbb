"""Computes mel energies from samples in one compiled pass, with one frame in each SIMD lane.

The functions named `_emit_*` run once, on the symbolic values of `recrep.features.jit`, to generate the kernel.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recrep.features import filters
from recrep.features.jit import FLOAT, INTEGER, LANES, VECTOR, Emitter, Pointer, Value, compile_function
from recrep.features.options import MfccOptions, SpectralOptions

_MAX_FRAMES_PER_LANE = 64  # In one call of the kernel, so that their samples stay in the CPU cache.
_NOISE_OFFSET_COUNT = 1 << 16
_NOISE_OFFSET_MULTIPLIER = 40503  # Fibonacci hashing: 2**16 divided by the golden ratio.
_VECTOR_BYTES = 4 * LANES

Complex = tuple[Any, Any]  # The real and the imaginary part.


class MelSpectrum:
    """The compiled kernel for one set of `options`, with its constant tables. Threads can share it."""

    def __init__(self, options: SpectralOptions) -> None:
        self.options = options
        mel_filters = filters.build_mel_filters(options).T  # (mel bins, FFT bins)
        filter_ranges = np.array([np.flatnonzero(row)[[0, -1]] + [0, 1] for row in mel_filters], np.int64)
        angles = -2 * np.pi / options.fft_size * np.arange(options.fft_size)
        twiddle_factors = np.column_stack([np.cos(angles), np.sin(angles)])
        noise = np.empty(0, np.float32)
        if options.dither:  # Each frame takes a window of this table, since sampling would cost more than the FFT.
            noise_shape = (_NOISE_OFFSET_COUNT + options.window_size, LANES)
            noise = np.random.default_rng(0).standard_normal(noise_shape, np.float32)
        float_tables = (filters.build_window(options), twiddle_factors, mel_filters, options.dither * noise)
        self._tables: list[NDArray[Any]] = [np.ascontiguousarray(table, np.float32) for table in float_tables]
        self._tables.append(filter_ranges)
        self._table_addresses = [table.ctypes.data for table in self._tables]
        self._window_size = options.window_size
        self._window_shift = options.window_shift
        self._fft_size = options.fft_size
        # In the order of _emit_kernel's parameters: inputs and output, buffers, tables.
        element_types = [INTEGER, FLOAT, FLOAT] + [VECTOR] * 4 + [FLOAT, FLOAT, FLOAT, VECTOR, INTEGER]
        self._kernel = compile_function(partial(_emit_kernel, options), element_types)

    def __reduce__(self) -> tuple[Any, ...]:
        return MelSpectrum, (self.options,)

    def __call__(
        self, signal: NDArray[np.float32], frame_count: int, seed: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the mel energies (frame_count, mel bins) and frame energies (frame_count,) of contiguous `signal`.

        `seed` selects the dither.
        """
        size, shift, fft_size = self._window_size, self._window_shift, self._fft_size
        column_count = self.options.num_mel_bins + 1
        output = np.empty((frame_count + LANES, column_count), np.float32)
        # The kernel's four buffers, aligned so that no vector crosses a cache line.
        buffer_offsets = (0, fft_size, 2 * fft_size, 2 * fft_size + column_count)
        vector_count = buffer_offsets[-1] + min(_MAX_FRAMES_PER_LANE, frame_count) * shift + size
        workspace = np.empty((vector_count + 1) * _VECTOR_BYTES, np.uint8)
        aligned_address = _divide_rounding_up(workspace.ctypes.data, _VECTOR_BYTES) * _VECTOR_BYTES
        buffer_addresses = [aligned_address + _VECTOR_BYTES * offset for offset in buffer_offsets]
        for start_frame in range(0, frame_count, _MAX_FRAMES_PER_LANE * LANES):
            frames_per_lane = min(_divide_rounding_up(frame_count - start_frame, LANES), _MAX_FRAMES_PER_LANE)
            block = signal[start_frame * shift :]
            # The last lane may run past the last frame, where it reads the last sample again.
            last_sample = min(len(block), (frames_per_lane * LANES - 1) * shift + size) - 1
            scalars = np.array([frames_per_lane, seed + start_frame, last_sample], np.int64)
            self._kernel(
                scalars.ctypes.data,
                block.ctypes.data,
                output[start_frame:].ctypes.data,
                *buffer_addresses,
                *self._table_addresses,
            )
        return np.ascontiguousarray(output[:frame_count, :-1]), output[:frame_count, -1]


def _divide_rounding_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _emit_kernel(
    options: SpectralOptions,
    emitter: Emitter,
    scalars: Pointer,
    signal: Pointer,
    output: Pointer,
    frame: Pointer,
    fft_buffer: Pointer,
    energies: Pointer,
    samples: Pointer,
    window: Pointer,
    twiddle_factors: Pointer,
    mel_filters: Pointer,
    noise: Pointer,
    filter_ranges: Pointer,
) -> None:
    """Give each lane a run of consecutive frames. A row of `output` gets a frame's mel energies, then its energy."""
    size, shift = options.window_size, options.window_shift
    band_count = options.num_mel_bins
    frames_per_lane = scalars[0]
    lane_starts = [frames_per_lane * (lane * shift) for lane in range(LANES)]
    last_sample = scalars[2]
    for n in emitter.emit_loop(0, (frames_per_lane - 1) * shift + size):
        samples[n] = emitter.pack_vector([signal[(start + n).clamp_max(last_sample)] for start in lane_starts])

    def load_sample(frame_start: Value, noise_start: Value, n: Value | int) -> Any:
        sample = samples[frame_start + n]
        return sample + noise[noise_start + n] if options.dither else sample

    def weight_bin(power: Pointer, row_start: Value, k: Value) -> Any:
        return power[k] * mel_filters[row_start + k]

    for step in emitter.emit_loop(0, frames_per_lane):
        frame_start = step * shift
        noise_start = (scalars[1] + step) * _NOISE_OFFSET_MULTIPLIER % _NOISE_OFFSET_COUNT
        load_frame_sample = partial(load_sample, frame_start, noise_start)
        energies[band_count] = _emit_windowing(options, emitter, load_frame_sample, window, frame)
        spectrum, power = _emit_fft(emitter, frame, fft_buffer, twiddle_factors, options.fft_size // 2)
        _emit_power_spectrum(options, emitter, spectrum, twiddle_factors, power)
        for band in emitter.emit_loop(0, band_count):
            emit_term = partial(weight_bin, power, band * (options.fft_size // 2 + 1))
            energies[band] = emitter.emit_sum(filter_ranges[2 * band], filter_ranges[2 * band + 1], emit_term)
        row_starts = [(frames_per_lane * lane + step) * (band_count + 1) for lane in range(LANES)]
        for band in emitter.emit_loop(0, band_count + 1):
            for lane, row_start in enumerate(row_starts):
                output[row_start + band] = energies.view_as_floats()[band * LANES + lane]


def _emit_windowing(
    options: SpectralOptions, emitter: Emitter, load_sample: Callable[[Any], Any], window: Pointer, frame: Pointer
) -> Any:
    """Fill `frame` in Kaldi's order: DC removal, pre-emphasis, window, zero padding. Return the energy, if used."""
    size = options.window_size
    mean = emitter.zero
    if options.remove_dc_offset:
        group_count = size // 4  # Summing in groups of four shortens the chain of dependent additions.
        total = emitter.zero
        if group_count:
            total = emitter.emit_sum(0, group_count, lambda n: reduce(add, (load_sample(n * 4 + m) for m in range(4))))
        total = sum(map(load_sample, range(4 * group_count, size)), total)
        mean = total * (1 / size)

    def store_sample(n: Value | int, previous: Value | int) -> Any:
        centered = load_sample(n) - mean
        emphasized = centered - (load_sample(previous) - mean) * options.preemphasis_coefficient
        windowed = emphasized * window[n]
        frame[n] = windowed
        if not options.use_energy:
            return emitter.zero
        return centered * centered if options.raw_energy else windowed * windowed

    energy = store_sample(0, 0) + emitter.emit_sum(1, size, lambda n: store_sample(n, n - 1))
    if size < options.fft_size:
        for n in emitter.emit_loop(size, options.fft_size):
            frame[n] = emitter.zero
    return energy


def _emit_fft(
    emitter: Emitter, source: Pointer, target: Pointer, twiddle_factors: Pointer, length: int
) -> tuple[Pointer, Pointer]:
    """Emit Stockham's FFT of `source`, read as `length` complex numbers. Return the result's buffer, then the other."""
    stride = 1
    while stride < length:
        radix = next(factor for factor in (4, *range(2, length + 1)) if length // stride % factor == 0)
        is_last_stage = stride * radix == length
        for start in emitter.emit_loop(0, length // radix, stride):
            for offset in emitter.emit_loop(0, stride):
                bins = _emit_butterfly(emitter, source, start + offset, length // radix, radix, twiddle_factors)
                for k, (real, imaginary) in bins:
                    has_unit_twiddle = isinstance(k, int) and (k == 0 or is_last_stage)
                    if not has_unit_twiddle:
                        real, imaginary = _emit_rotation((real, imaginary), twiddle_factors, start * k * 2)
                    index = (start * radix + offset + k * stride) * 2
                    target[index] = real
                    target[index + 1] = imaginary
        source, target = target, source
        stride *= radix
    return source, target


def _emit_butterfly(
    emitter: Emitter, source: Pointer, start: Value, spacing: int, radix: int, twiddle_factors: Pointer
) -> Iterator[tuple[Any, Any]]:
    """Yield the index and value of each DFT bin of the `radix` numbers that lie `spacing` apart from `start`."""
    if radix == 4:
        (ar, ai), (br, bi), (cr, ci), (dr, di) = (_load_complex(source, start + m * spacing) for m in range(4))
        ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci  # a + c and a - c
        br, bi, dr, di = br + dr, bi + di, br - dr, bi - di  # b + d and b - d
        yield from enumerate([(ar + br, ai + bi), (cr + di, ci - dr), (ar - br, ai - bi), (cr - di, ci + dr)])
        return

    def emit_term(k: Value, component: int, m: Value) -> Any:
        value = _load_complex(source, start + m * spacing)
        return _emit_rotation(value, twiddle_factors, m * k % radix * (2 * spacing))[component]

    for k in emitter.emit_loop(0, radix):
        yield k, [emitter.emit_sum(0, radix, partial(emit_term, k, component)) for component in range(2)]


def _emit_power_spectrum(
    options: SpectralOptions, emitter: Emitter, spectrum: Pointer, twiddle_factors: Pointer, power: Pointer
) -> None:
    """Separate the spectra of the even and the odd samples in `spectrum`, and combine them into the frame's `power`."""
    length = options.fft_size // 2
    for k in emitter.emit_loop(0, length // 2 + 1):
        mirrored_k = k * -1 + length
        ar, ai = _load_complex(spectrum, k)
        br, bi = _load_complex(spectrum, mirrored_k % length)
        even = (ar + br, ai - bi)
        odd = _emit_rotation((ai + bi, br - ar), twiddle_factors, k)
        for index, sign in ((k, 1), (mirrored_k, -1)):
            real = even[0] + odd[0] * sign
            imaginary = even[1] + odd[1] * sign
            value = (real * real + imaginary * imaginary) * 0.25
            power[index] = value if isinstance(options, MfccOptions) or options.use_power else value.sqrt()


def _load_complex(array: Pointer, index: Value) -> Complex:
    return array[index * 2], array[index * 2 + 1]


def _emit_rotation(value: Complex, twiddle_factors: Pointer, index: Value) -> Complex:
    real, imaginary = value
    cos, sin = _load_complex(twiddle_factors, index)
    return real * cos - imaginary * sin, real * sin + imaginary * cos
