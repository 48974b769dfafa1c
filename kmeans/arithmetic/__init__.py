"""Array arithmetic that the engine, the shards and the built-ins share."""
