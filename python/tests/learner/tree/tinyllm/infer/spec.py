class NGramDraft:
    def __init__(self, lm):
        raise NotImplementedError("this learner has not reached L8.6")


class PromptLookupDraft:
    def __init__(self, max_ngram=3, min_ngram=1):
        raise NotImplementedError("this learner has not reached L8.6")
