"""Calls of numpy's functions, and random arrays of any sizes to try them on."""

import re
import warnings

import numpy as np
import scipy.special

import flowgraph as fg


def expressions(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


def random_arrays(rng, n, m):
    square, holes = rng.normal(size=(2, n, n)), rng.integers(-2, 3, (n, m)) / 2
    holes[rng.random((n, m)) < 0.2] = np.nan
    return {
        "x": rng.normal(size=n), "y": rng.normal(size=n), "v": rng.normal(size=m), "up": np.sort(rng.normal(size=n)),
        "A": rng.normal(size=(n, m)), "B": rng.normal(size=(m, n)), "T": rng.normal(size=(2, n, m)), "G": square,
        "S": square @ square.mT + np.eye(n), "H": holes, "F": rng.normal(size=(n, m)).astype("float32"),
        "k": rng.integers(0, max(n, 1), n), "K": rng.integers(-2, 3, (n, m), "int8"), "b": rng.random(n) < 0.5,
        "M": rng.random((n, m)) < 0.6, "s": np.array(rng.uniform(0.1, 0.9)), "i": np.array(rng.integers(1, 3)),
        "w": rng.choice([0, -0.0, 1, 1, -2.5, np.inf, -np.inf, np.nan], n),
    }  # fmt: skip


def evaluated(expression, names):
    """Its results as a list."""
    with warnings.catch_warnings(action="ignore"):
        result = eval(
            expression, {"np": np, "la": np.linalg, "ft": np.fft, "special": scipy.special, "fg": fg, **names}
        )
    return list(result) if isinstance(result, list | tuple) else [result]


def used_by(expression, arrays):
    return {name: each for name, each in arrays.items() if re.search(rf"\b{name}\b", expression)}


def built(expression, arrays, is_open):
    b = fg.GraphBuilder()
    tensors = {
        name: b.placeholder(name, x.dtype, [None] * x.ndim if is_open else x.shape) for name, x in arrays.items()
    }
    return b, tensors, [b.identity(each) for each in evaluated(expression, tensors)]


ARRANGING = expressions("""
np.reshape(T, (-1, 2), order="F"); A.ravel("F"); T.swapaxes(0, -1); np.moveaxis(T, (0, 1), (-1, 0)); T.mT; A.copy()
la.matrix_transpose(T); np.matrix_transpose(A); np.atleast_1d(s, x); np.atleast_2d(s, x, T); np.atleast_3d(s, x, A, T)
np.flip(T); np.flip(A, -1); np.fliplr(T); np.flipud(A); np.rot90(A); np.rot90(T, -1, (2, 0)); np.ndim(T); np.size(T, 1)
x.take(k - 9, mode="wrap"); A.take(K * 2, 1, mode="clip"); np.take_along_axis(A, K // 3, 1)
np.take_along_axis(T, k[None, :, None], 1); np.take_along_axis(A[:1], K * 0, 1); np.take_along_axis(A, k, None)
np.compress(b, A, 0); np.extract(M, A); np.delete(x, k); np.delete(A, slice(1, None, 2), 1); np.delete(x, b)
np.delete(A, i, 0); np.tile(x, 2); np.tile(A, (2, 1, i)); np.tile(T, i); np.tile(s, [0, 2]); x.repeat(2); A.repeat(k, 0)
np.repeat(T, i, -1); A.repeat([2]); x.repeat(k - 1); np.repeat(s, -i); np.pad(A, 1)
np.pad(K, (i, 0), constant_values=7); np.pad(A, ((0, 1), (2, i)), constant_values=((1, 2), (s, 4))); np.pad(M, 1)
np.pad(x, -i); np.pad(A, 4, "edge"); np.pad(x, (7, i), "reflect"); np.pad(A, (2, 9), "wrap"); np.pad(A, 1, "reflect")
np.pad(A, (8, i), "symmetric"); A.diagonal(); A.diagonal(-i); T.diagonal(1, 2, 1); la.diagonal(T, offset=9); np.diag(x)
np.diag(k, -i); np.diag(b, 1); np.diag(A, 1); np.tril(T); np.triu(A, i); np.tril(x, -1); np.triu(M)
np.broadcast_arrays(x[:, None], v, 1); A[np.ix_(b, [0, 0])]; np.ix_(k, k); np.meshgrid(x, v, [1, 2])
np.meshgrid(x, K, indexing="ij", sparse=True); np.meshgrid(x); np.real(x); np.imag(k)
""")
JOINING = expressions("""
np.hstack([x, s, 1]); np.hstack([A, K]); np.vstack([x, B]); np.dstack([A, A]); np.dstack([x, y]); np.append(A, s)
np.column_stack([x, A]); np.append(A, [v], 0); np.block([[A, G[0]], [v, x]]); np.block([s, 1, x])
np.concatenate(T[[1, 0]]); np.concatenate([[s, 1], k], dtype="float32"); np.stack([k, b], 1, dtype=float)
np.stack(T[[1, 0]], 1); x + [s]; np.hsplit(A, [i]); np.vsplit(T, 2); np.array_split(x, 3); np.array_split(A, [1, i], 1)
np.unstack(A.ravel()[:2].reshape(2, 1))
""")
CREATING = expressions("""
np.empty_like(A).shape[1] + k; np.zeros_like(x, shape=(i, 2)); np.full_like(K, [s * 9]); np.linspace(0, s)
np.linspace(s, 3, x.shape[0], retstep=True); np.linspace(x, 1, 3, False, axis=1); np.linspace(F, 2, i); np.vander(x)
np.linspace(-i, 5, 4, dtype=int); np.logspace(0, s, 4, base=2); np.vander(k, 3, True); x.astype(np.result_type(K, F, 1))
k + np.can_cast(K, "int16")
""")
REDUCING = expressions("""
A.sum(1, where=M, initial=2); K.prod(0, where=M); A.max(initial=0); A.min(1, where=M, initial=s); M.all(0, where=K > 0)
M.any(where=K > 0); A.mean(0, where=M); F.var(1, ddof=1); np.std(T, (0, 2), correction=i, keepdims=True)
F.var(dtype=float); A.var(0, where=M, ddof=1); K.cumprod(1); A.cumprod()
np.cumulative_sum(A, axis=1, include_initial=True); np.ptp(K, 0); np.cumulative_prod(k, include_initial=True)
np.count_nonzero(H, 1); np.count_nonzero(M); np.nansum(H, 0); np.nanprod(H); np.nancumsum(H, 1); np.nancumprod(H)
np.nanmax(H, 1); np.nanmin(H, 0); np.nanargmax(H, 0); np.nanargmin(H); np.nanmax(K); np.nanmean(H, 0)
np.nanvar(H, 1, ddof=1); np.nanstd(H); np.add.reduce(K); np.multiply.reduce(A, None, keepdims=True)
np.maximum.reduce(H); np.minimum.reduce(T, (0, 2)); np.fmax.reduce(H); np.fmin.reduce(H, 1); np.logical_and.reduce(K)
np.logical_or.reduce(M, 1); np.logical_xor.reduce(K); np.logaddexp.reduce(A, 1); np.add.accumulate(K)
np.multiply.accumulate(A, 1); np.maximum.accumulate(H); np.minimum.accumulate(K, 1); np.maximum.accumulate(M)
np.minimum.accumulate(T, -2); np.logaddexp.accumulate(A); np.logical_and.accumulate(K); np.logical_or.accumulate(M, 1)
np.logical_xor.accumulate(M); np.subtract.outer(x, A); np.less.outer(k, [1, 2])
""")
ORDERING = expressions("""
np.sort(w); np.sort(A, 0); np.sort(M, None); np.sort(K); H.argsort(0, "stable"); np.argsort(K, None, stable=True)
np.lexsort((x, k, b)); np.partition(x, 1)[1]; x[x.argpartition(-i)[-i]]; up.searchsorted(A); np.searchsorted(up, up[0])
np.searchsorted(np.sort(w), w, "right"); np.searchsorted(k, K, sorter=k.argsort())
np.searchsorted([0, 1, 1], K, "right"); np.digitize(A, up); np.digitize(K, [2, 0, -1], True); np.digitize(v, x)
K.nonzero(); np.where(H); np.flatnonzero(M); np.argwhere(K); np.argwhere(s); np.bincount(k); np.bincount(k, x, 4) + 0.0
np.bincount(b); np.bincount(k - 1); np.unique(w); np.unique(K, True, True, True)
np.unique(M, return_inverse=True, axis=0); np.unique(H, axis=1).shape[1] + k; np.unique(w, equal_nan=False)
np.unique_all(K); np.unique_counts(H); np.unique_inverse(k); np.sort(np.unique_values(H)); np.isin(K, k)
np.isin(w, [np.nan, 1, 0], invert=True); np.intersect1d(K, k); np.union1d(k, K); np.setdiff1d(K, k)
np.unravel_index(k, (2, i + 1)); np.ravel_multi_index((k, k % 2), (4, i + 1))
""")
STATISTICS = expressions("""
np.median(A); np.median(H, 0); np.median(K, 1, keepdims=True); np.median(T, (0, 2)); np.quantile(A, s, 1)
np.quantile(F, 0.3); np.quantile(F, [0, 0.5, 1], 0, keepdims=True); np.percentile(H, [10, 80], 1); np.quantile(x, s + 1)
np.percentile(K, 40, method="lower"); np.quantile(x, 0.5, method="nearest"); np.quantile(k, s, method="higher")
np.average(K, 0, returned=True); np.average(A, 0, x); np.average(K, weights=F); np.average(T, (2, 1), B, True)
np.average(k, weights=b); np.cov(x); np.cov(x, y, ddof=0); np.cov(np.stack([x, k]).T, rowvar=False, bias=True)
np.corrcoef(x, y); np.histogram(A); np.histogram(K, 4, (-1, 1)); np.histogram(x, [-1, 0, 2], weights=y); np.histogram(w)
np.histogram(F, i, density=True); np.histogram(H, [-1, 0, 1])
""")
SAMPLED = expressions("""
np.diff(x); np.diff(K, 2, 0); np.diff(M); np.diff(A, prepend=0, append=A); np.gradient(A); np.gradient(K, s, axis=1)
np.gradient(F, up, 0.5); np.trapezoid(A); np.trapezoid(A, up, axis=0); np.trapezoid(K, dx=s); np.interp(A, up, y)
np.interp(up, up, w); np.interp(w, [0, 1], [s, 2], -1, s); np.interp(s, up, v); np.convolve(x, v)
np.convolve(k, v, "same"); np.convolve(x, v, "valid"); np.convolve(b, M[0]); np.convolve(v, w)
np.convolve(K[0], K[:, 0], "same"); np.correlate(x, v); np.correlate(x, v, "same"); np.correlate(x, v, "full")
np.polyval([1, 2, 3], F); np.polyval(x, A); np.polyval(k, 2)
""")
PRODUCTS = expressions("""
np.tensordot(T, B, 1); np.tensordot(T, A); la.tensordot(T, B, axes=([1, 2], [1, 0])); np.tensordot(x, v, 0)
np.vdot(A, K); np.tensordot(A, B); np.inner(T, A); np.inner(s, x); np.vecdot(T, v); la.vecdot(A, K, axis=0)
np.matvec(T, v); np.vecmat(x, T); np.kron(A, B); np.kron(k, T); np.cross(A[:, [0, -1, 0]], [s, 1, 2])
la.cross(A, K, axis=0); K.trace(); np.trace(T, i, 1, 2); la.trace(G); la.multi_dot([A, B, x]); la.multi_dot([x, A, B])
np.einsum("ij,jk", A, B, optimize=True)
""")
# The signs of singular vectors and of eigenvectors are free.
LINALG = expressions("""
la.solve(G, x); la.solve(G[0], T); la.solve(S[0].astype("float32"), F); la.inv(G); la.inv(A); la.cholesky(S); la.det(G)
la.cholesky(S, upper=True); la.cholesky(-S); la.slogdet(G); la.slogdet(G * 1e200); la.slogdet(G[0] * b); la.qr(T)
la.matrix_power(G, 5); la.matrix_power(G, -2); la.matrix_power(G, 0); la.qr(A, "complete"); la.qr(F, "r"); la.svdvals(T)
la.qr(np.triu(A)); la.svd(F, compute_uv=False); [abs(each) for each in la.svd(T, False)]; la.svdvals(A * 1e200)
[abs(each @ each.mT) for each in la.svd(A)[::2]]; (lambda u, d, vh: u * d @ vh)(*la.svd(np.outer(x, v), False))
la.eigvalsh(G); la.eigvalsh(G[0].astype("float32"), "U"); [abs(each) for each in la.eigh(G)]; la.eigvalsh(0 * G)
la.pinv(T); la.pinv(np.outer(x, v), 1e-9); la.pinv(F, rtol=None); la.lstsq(A, x); la.lstsq(A, G[0], 0.4)
la.matrix_rank(T); la.matrix_rank(np.outer(x, v)); la.matrix_rank(A, s); la.matrix_rank(b); la.norm(K)
la.norm(T, axis=(0, 2), keepdims=True); [la.norm(x, each) for each in (0, 1, 2, 3, -1, np.inf)]
[la.norm(A, each) for each in ("fro", "nuc", 1, 2, np.inf)]; [la.norm(A, each) for each in (-1, -2, -np.inf)]
la.norm(T, 1, (2, 1), True); la.norm(F, -np.inf, 1); la.vector_norm(T, axis=(0, 1), ord=1)
la.matrix_norm(T, ord=2, keepdims=True)
la.svd(A)[0][:, 0] ** 2
""")
ELEMENTWISE = expressions("""
np.select([b, x > 0], [k, y], 7); np.nan_to_num(w); np.nan_to_num(H, nan=s); np.nan_to_num(w, posinf=1, neginf=-1)
np.isclose(w, w[::-1]); np.isclose(H, K / 2, equal_nan=True); np.isclose(F, F + 1e-3, atol=s / 500); np.allclose(x, x)
np.array_equal(x, v); np.array_equal(H, H); np.array_equal(H, H, True); np.array_equal(x, A); np.sinc(H)
np.around(A, 1); np.isposinf(w); np.isneginf(w); np.divmod(A, s); special.erf(F); special.erfc(A * 3); special.expit(K)
special.ndtr(A); special.gammaln(A * 9); special.gammaln(w); special.gammaln(F); special.logit(H); special.logit(s)
special.log_expit(A); special.xlogy(K, H); special.xlog1py(K, H)
""")
FOURIER = expressions("""
abs(ft.rfft(F)); ft.fft(K, i + 2, 0, "ortho").imag; ft.ifft(x, norm="forward").conj().imag; ft.irfft(ft.rfft(x) ** 3, 5)
ft.irfft(ft.rfft(x, 8) * ft.rfft(v, 8) - 1j); ft.irfft2(ft.rfft2(T, (2, 4)) / (2 - 1j)); ft.ifftshift(A, 1); np.angle(x)
abs(ft.fftshift(ft.fftn(T)))[0]; ft.irfftn(ft.rfftn(A, (-1, 4), (1, 0)), axes=(1, 0)); (x @ ft.ifft2(A)).sum().real
np.where(b, s / (ft.fft(x) + 9), y).imag; np.angle(np.exp(ft.fft(x, 2)[1:] * 0.1j) + 1, True); ft.irfft(A, 3, 0)
ft.ifftn(ft.fft2(T, norm="ortho"), (2, 2), (0, 2)).real
""")
CALLS = [*ARRANGING, *JOINING, *CREATING, *REDUCING, *ORDERING, *STATISTICS, *SAMPLED, *PRODUCTS, *LINALG, *ELEMENTWISE]
CALLS += FOURIER
