def ney_discount(counts):
    n1, n2 = (sum(count == j for count in counts.values()) for j in (1, 2))
    if not n1:
        raise ValueError("no count is 1")
    return n1 / (n1 + 2 * n2)
