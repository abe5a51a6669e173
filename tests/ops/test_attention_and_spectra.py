import numpy as np
from nn_cases import assert_refused, combinations, each, normal, run_op
from oracle import assert_op_matches

HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
Q, K, V = normal(2, 3, 16), normal(2, 3, 8), normal(2, 3, 12)


@each("attributes", combinations(opset=[23, 24], is_causal=[0, 1], softcap=[None, 1.5]))
def test_attention_with_a_cache(attributes):
    inputs = [Q, K, V, normal(3, 8), normal(2, 2, 5, 4), normal(2, 2, 5, 6)]
    assert_op_matches("Attention", inputs, outputs=4, qk_matmul_output_mode=3, **HEADS, **attributes)


@each("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    inputs = [Q, *normal(2, 9, 2), np.array([[0, 1, 2], [8, 4, 4]])]
    assert_op_matches("RotaryEmbedding", inputs, opset=23, num_heads=2, rotary_embedding_dim=4, interleaved=interleaved)


@each("attributes", combinations(axis=[None, 2, -2], inverse=[0, 1]))
@each("length", [None, np.array(4), np.array(9)])
def test_dft_with_an_axis_attribute(attributes, length):
    assert_op_matches("DFT", [normal(2, 6, 5, 2), length], opset=17, atol=1e-4, **attributes)


@each("onesided", [0, 1])
def test_transforms_of_real_signals(onesided):
    signal, options = normal(2, 40, 1), {"onesided": onesided, "atol": 1e-4}
    assert_op_matches("DFT", [signal], opset=20, **options)
    assert_op_matches("STFT", [signal, np.array(3), normal(8)], opset=17, constants=[1], **options)
    assert_op_matches("STFT", [signal[..., 0], np.array(3), normal(8)], opset=17, constants=[1], **options)
    assert_op_matches("STFT", [signal, np.array(5), None, np.array(7)], opset=17, constants=[1, 3], **options)


@each("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@each("attributes", combinations(periodic=[0, 1], output_datatype=[1, 11]))
def test_windows(op, attributes):
    assert_op_matches(op, [np.array(9)], opset=17, constants=[0], **attributes)


@each("sizes", [(8, 16, 8192), (40, 512, 16000)])
def test_mel_weight_matrix(sizes):
    assert_op_matches("MelWeightMatrix", [*np.array(sizes), np.float32(20), np.float32(4000)], opset=17)


def test_bad_input_is_named():
    assert_refused("heads", "Attention", [Q, K, V], q_num_heads=0, kv_num_heads=0)
    assert_refused("4 heads do not divide into 3", "Attention", [Q, V, V], q_num_heads=4, kv_num_heads=3)
    assert_refused("frame_step is 0", "STFT", [normal(1, 9, 1), np.array(0), normal(4)], constants=[1])
    assert_refused("no one-sided spectrum", "DFT", [normal(1, 9, 2)], onesided=1)


def test_the_faint_bins_of_a_steady_signal_do_not_cancel_to_zero(engine):
    """The Kokoro speech model divides by them in its pauses, and one 0 / 0 makes the whole waveform NaN."""
    window = np.hanning(21)[:-1].astype(np.float32)
    signal = np.float32(np.linspace(0.05, 0.1, 50)[:, None, None] * np.ones((20, 1)))
    (y,) = run_op("STFT", [signal, np.array(5), window], 17, engine)
    exact = signal[:, 0] * np.fft.rfft(np.float64(window)).real
    np.testing.assert_allclose(y[:, 0, :, 0], exact, rtol=1e-5)
