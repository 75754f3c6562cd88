"""Check the files of an installed server. Run it with that environment's Python."""

from importlib.metadata import distribution

if __name__ == "__main__":
    server, client = distribution("nodekeeper"), distribution("nodekeeper-client")
    common = set(server.files) & set(client.files)
    assert not common, f"both wheels own {sorted(map(str, common))}"
    # pip writes this only for a package that it did not look up by name.
    assert client.read_text("direct_url.json"), "the client came from an index"
    (needed,) = (line for line in server.requires if line.startswith("nodekeeper-client"))
    assert "@ file:" in needed or "+g" in needed, f"an index could answer for {needed}"
    print("The two wheels own no file in common, and no index can supply the client.")
