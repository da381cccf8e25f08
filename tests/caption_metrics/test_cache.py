from caption_metrics.cache import cache_folder


def test_the_cache_follows_our_variable_then_xdg_then_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("GUIDECAP_CACHE", "~/ours")
    assert cache_folder("spice") == tmp_path / "ours/spice"
    monkeypatch.setenv("GUIDECAP_CACHE", "")
    assert cache_folder("spice") == tmp_path / "xdg/guidecap/spice"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder("spice") == tmp_path / ".cache/guidecap/spice"
    assert not any(tmp_path.iterdir())
