from makaio_conformance import AdapterSuite
from tests.conformance.gemini.dialect import CONFIG


class TestGemini(AdapterSuite):
    config = CONFIG
