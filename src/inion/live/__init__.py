"""Online decoding: signal sources, the live decoder, and sinks for its predictions."""
