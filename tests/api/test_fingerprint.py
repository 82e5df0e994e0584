from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.fingerprint import fingerprint

PODS = [("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1"), ("ns3", "n2")]


@given(st.permutations(PODS))
def test_the_exporters_value_comes_out_in_any_order(pods):
    assert fingerprint(pods) == "pfp0v001b92008c14168b3a6"


def test_no_pods():
    assert fingerprint([]) == "pfp0v001ef46db3751d8e999"


def test_duplicates_count():
    assert fingerprint(PODS + PODS[:1]) != fingerprint(PODS)
