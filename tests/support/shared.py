"""Kestra's conformance data, which lies beside the checkout and is no part of it."""

from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
KESTRA = CHECKOUT.parent / "shared" / "kestra"

needs_kestra_data = pytest.mark.skipif(
    not KESTRA.is_dir(), reason="Kestra's conformance data is absent: expected it in ../shared/kestra"
)

KESTRA_2 = KESTRA.with_name("kestra2")
needs_kestra_2_data = pytest.mark.skipif(
    not KESTRA_2.is_dir(), reason="Kestra 2.0's conformance data is absent: expected it in ../shared/kestra2"
)
