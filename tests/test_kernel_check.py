"""The once-only check of the one-kernel compilation, and the switch."""

import jax
import pytest

import jaxssp as js
from jaxssp.runner import kernel_check
from jaxssp.runner.kernel_check import kernel_allowed

CPU = jax.devices("cpu")[0]


@pytest.fixture(autouse=True)
def on_an_unknown_processor(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXSSP_ONE_KERNEL")
    monkeypatch.setattr(kernel_check.platform, "machine", lambda: "riscv64")
    monkeypatch.setattr(
        kernel_check.platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache"
    )
    kernel_check._is_trusted.cache_clear()
    yield
    kernel_check._is_trusted.cache_clear()


@pytest.fixture
def verdict(monkeypatch):
    """That of a new process, given what its two trials do."""

    def decide(kernel, ordinary="print([1.0])"):
        choice = "os.environ['JAXSSP_ONE_KERNEL'] == '1'"
        monkeypatch.setattr(
            kernel_check, "TRIAL", f"import os; {kernel} if {choice} else {ordinary}"
        )
        kernel_check._is_trusted.cache_clear()
        return kernel_allowed(CPU)

    return decide


def test_the_real_check_passes_and_is_remembered_for_this_version_alone(verdict, monkeypatch):
    assert kernel_allowed(CPU)
    assert verdict("print([2.0])")
    monkeypatch.setattr(kernel_check.jaxlib.version, "__version__", "99")
    with pytest.warns(UserWarning, match="fails its check"):
        assert not verdict("print([2.0])")


@pytest.mark.parametrize("kernel", ["print([1.01])", "print('[NaN]')", "os._exit(134)", "1 / 0"])
def test_a_wrong_or_crashing_kernel_is_not_used_or_tried_again(kernel, verdict):
    with pytest.warns(UserWarning, match="on riscv64, the one-kernel compilation fails its check"):
        assert not verdict(kernel)
    assert not verdict("print([1.0])")


@pytest.mark.parametrize("trials", [("print([1.0])", "1 / 0"), ("os.kill(os.getpid(), 9)",)])
def test_a_check_that_could_not_run_leaves_no_verdict(trials, verdict):
    with pytest.warns(UserWarning, match="could not be checked"):
        assert not verdict(*trials)
    assert verdict("print([1.0])")


def test_a_cache_that_is_damaged_or_cannot_be_written_does_no_harm(verdict, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert verdict("print([1.0])")
    (tmp_path / "cache").unlink()
    assert verdict("print([1.0])")
    next((tmp_path / "cache").iterdir()).write_bytes(b"\xff")
    assert verdict("print([1.0])")


def test_what_the_tests_cover_is_not_checked(verdict, monkeypatch):
    monkeypatch.setattr(kernel_check.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(kernel_check.platform, "system", lambda: "Linux")
    for package in (jax, kernel_check.jaxlib.version):
        monkeypatch.setattr(package, "__version__", "0.10.2")
    assert verdict("print([2.0])")


def test_the_switch_turns_off_the_kernel_and_the_compiler_options(monkeypatch):
    seen, compile_ = [], jax.stages.Lowered.compile

    def spy(lowered, options=None):
        seen.append((options, "xla_cpu_small_call" in lowered.as_text()))
        return compile_(lowered, options)

    class Unseen(js.Uniform):
        """No earlier test has left its programs in a cache."""

    monkeypatch.setattr(jax.stages.Lowered, "compile", spy)
    monkeypatch.setenv("JAXSSP_ONE_KERNEL", "off")
    players = js.problems.chain(1), Unseen(), js.adversaries.Fixed([[[0, 1]]])
    with jax.default_device(CPU):
        with pytest.raises(ValueError, match="JAXSSP_ONE_KERNEL must be 0"):
            js.simulate(*players, episodes=1234, record=1)
        monkeypatch.setenv("JAXSSP_ONE_KERNEL", "0")
        assert js.simulate(*players, episodes=1234, record=1).regret.item() == 617
    assert set(seen) == {(None, False)}
