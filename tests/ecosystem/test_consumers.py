"""Libraries that take any array of the standard. SciPy reads its switch on import, hence the fresh processes."""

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
