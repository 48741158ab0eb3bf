import pytest

from bcbench.core.text import read_text

ROWS = "".join(f"v{index:03},p{index},{index / 7:.3f},low,2020-01-13\n" for index in range(12))


@pytest.mark.parametrize(
    "text", ["\u22120.132", "\u2264 5", "\u00b5g", "b\u00e9nin", "\u2019", "\u826f\u6027", "", "\u2013"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_single_non_ascii_value_is_decoded_correctly(tmp_path, text, encoding):
    content = f"id,patient,marker\n{text},{ROWS}".encode(encoding, "replace")
    (tmp_path / "t.csv").write_bytes(content)
    assert read_text(tmp_path / "t.csv") == content.decode(encoding)
