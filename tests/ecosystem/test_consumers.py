"""Libraries that take any array of the standard. SciPy reads its switch on import, hence the fresh processes."""

import pytest
from support.devices import TORCH_DEVICES
from support.processes import run_python


def test_scipy(device):
    run_python(
        f"""
        from scipy import special, stats

        data = np.linspace(-3, 5, 24).reshape(4, 6) ** 3 / 9
        for function in (special.softmax, special.log_softmax, special.logsumexp, stats.zscore, stats.skew):
            result = function(ib.asarray(data, device={str(device)!r}), axis=1)
            assert (type(result), result.device) == (ib.Array, {str(device)!r})
            np.testing.assert_allclose(np.asarray(result), function(data, axis=1), rtol=1e-12)
        """,
        SCIPY_ARRAY_API=1,
    )


def test_scikit_learn():
    run_python(
        """
        import sklearn
        from sklearn import metrics, preprocessing

        sklearn.set_config(array_api_dispatch=True)
        rng = np.random.default_rng(0)
        reals, labels = rng.standard_normal((2, 50, 3)), rng.integers(0, 2, (2, 50))
        for metric, data in [
            (metrics.mean_squared_error, reals),
            (metrics.r2_score, reals),
            (metrics.accuracy_score, labels),
            (metrics.f1_score, labels),
            (metrics.pairwise.cosine_similarity, reals),
        ]:
            np.testing.assert_allclose(np.asarray(metric(*map(ib.asarray, data))), metric(*data), rtol=1e-6)
        scaled = preprocessing.MinMaxScaler().fit_transform(ib.asarray(reals[0]))
        assert isinstance(scaled, ib.Array)
        np.testing.assert_allclose(np.asarray(scaled), preprocessing.minmax_scale(reals[0]), atol=1e-15)
        """,
        SCIPY_ARRAY_API=1,
    )


@pytest.mark.parametrize("name", TORCH_DEVICES)
def test_transforms_and_estimators_run_on_isobits_own_kernels(name):
    run_python(
        f"""
        import sklearn
        from scipy import fft, signal, special, stats
        from sklearn.decomposition import PCA
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
        from sklearn.linear_model import Ridge

        def refuse(*args, **kwargs):
            raise AssertionError("an array was converted")

        sklearn.set_config(array_api_dispatch=True)
        rng = np.random.default_rng(0)
        data = rng.standard_normal((24, 4)), rng.standard_normal(24), np.arange(24) % 3
        ib.Array.__array__ = ib.Array.__dlpack__ = refuse
        for compute in [
            lambda x, y, labels: PCA(2, svd_solver="full", whiten=True).fit_transform(x),
            lambda x, y, labels: PCA(2, svd_solver="covariance_eigh").fit(x).components_,
            lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
            lambda x, y, labels: LinearDiscriminantAnalysis().fit(x, labels).predict_proba(x),
            lambda x, y, labels: fft.fftshift(fft.ifft(x)),
            lambda x, y, labels: fft.irfft2(fft.rfft2(x) ** 2),
            lambda x, y, labels: signal.fftconvolve(y, y[:5]),
            lambda x, y, labels: stats.skew(special.log_softmax(stats.zscore(x), axis=1)),
        ]:
            result, model = (compute(*(ib.asarray(x, device=on) for x in data)) for on in ({name!r}, "interp"))
            assert (result.device, ib.digest(result)) == ({name!r}, ib.digest(model))
            np.testing.assert_allclose(result.tolist(), compute(*data), atol=1e-12)
        """,
        SCIPY_ARRAY_API=1,
    )


def test_scipys_store_through_a_slice_is_refused():
    run_python(
        """
        import pytest, scipy.signal

        with ib.options(jit="never"), pytest.raises(TypeError, match="not used again"):
            scipy.signal.oaconvolve(ib.ones(200), ib.ones(5))
        """,
        SCIPY_ARRAY_API=1,
    )
