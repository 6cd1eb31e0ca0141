"""Scripts take a shorter way through the library than other commands do."""


async def test_a_script_replaces_a_connection_that_died_unnoticed(store, redis):
    for _ in range(2):  # Redis knows the script, and we have a connection
        await store.check_writable()
    assert redis.client.client_kill_filter(_type="normal")  # our loop gets no turn to notice
    await store.check_writable()
    assert "evalsha" in [each["cmd"] for each in redis.client.client_list()]
