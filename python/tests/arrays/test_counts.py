def test_counts_say_what_they_are(fitted):
    # The hand example of kneser_ney.py: a, b and c; then <s> a, <s> c, a b, b a, b c and c a.
    counts = fitted([[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]], 2).counts
    assert repr(counts) == "Counts(n=2, vocab_size=3, grams=[3, 6])"
    assert repr(counts.up_to(1)) == "Counts(n=1, vocab_size=3, grams=[3])"
