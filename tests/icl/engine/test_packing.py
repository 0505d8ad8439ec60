from hypothesis import given, settings
from hypothesis import strategies as st

from claimsift.icl.engine.packing import count_unshared_tokens, pack_sequences

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12).map(tuple), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=200)
@given(SEQUENCES, st.integers(1, 20))
def test_pack_sequences_covers_each_sequence_and_computes_each_prefix_once(sequences, max_batch_tokens):
    cached_tokens, reconstructed, token_count = [], set(), 0
    for batch in pack_sequences(sequences, max_batch_tokens):
        assert len(batch.tokens) <= max_batch_tokens
        token_count += len(batch.tokens)
        sequences_by_last_row = {row: sequence for sequence, row in batch.last_rows.items()}
        for segment in batch.segments:
            assert batch.positions[segment.rows] == list(range(segment.start, segment.end))
            cached_tokens[segment.start :] = batch.tokens[segment.rows]
            if sequence := sequences_by_last_row.get(segment.rows.stop - 1):
                assert tuple(cached_tokens) == sequence
                reconstructed.add(sequence)
    assert reconstructed == set(sequences)
    prefixes = {sequence[:end] for sequence in sequences for end in range(1, len(sequence) + 1)}
    assert token_count == len(prefixes)
    assert count_unshared_tokens(sequences) == len(prefixes)
