"""Run one model through the API, with nothing after the stages."""

from triage import api

ONLY_STAGES = api.Settings(reduce=False, diagnosis_time=0)


def run(model, given=None, settings=ONLY_STAGES):
    suite = api.run(model, given=given, settings=settings)
    return suite.result(suite.rows[0].name)
