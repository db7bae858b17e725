"""An upload's name stands for its id in every filter."""

from shiftproof.cli.local.embedded import connect
from support.uploads import SPEC, add_dataset, upload

NAME = "Best, 50% 'é'"


def test_an_uploads_name_gives_its_rows_everywhere(api, settings, database, complete):
    add_dataset(api)
    first, second = (upload(api, settings, database, *each) for each in ((NAME, 0), ("other", 1)))
    rows, others = (complete(SPEC | {"model": each})[1] for each in (first, second))

    def found(*given):
        return api.get("/results", params={"model_id": given}).json()["items"]

    assert rows
    assert found(NAME) == found(first) == found(f" {first.upper()}") == rows
    assert found(NAME, second) == found("other", first) == rows + others
    assert found("unknown") == []
    for path, more in (
        ("/results", {"format": "csv"}),
        ("/tables", {}),
        ("/tables", {"format": "csv"}),
    ):
        by_name, by_id = (api.get(path, params=more | {"model_id": each}) for each in (NAME, first))
        assert by_name.text == by_id.text
        assert "Best" in by_name.text
    for view in ("rows", "tables"):
        page = api.get("/ui/results", params={"model_id": "other", "view": view}).text
        assert ("Nothing matches" in page, "Best, 50" in page.partition("</form>")[2]) == (
            False,
            False,
        )
    with connect(settings) as client:
        compared = client.compare("other", NAME, by="model_id")
        assert compared == client.compare(second, first, by="model_id")
        assert compared[0]["first"]["label"] == "other"

    again = upload(api, settings, database, NAME, seed=2)
    _, newer = complete(SPEC | {"model": again})
    assert found(NAME) == rows + newer
    refusal = api.get("/comparisons", params={"model_id": [NAME, "other"]}).json()["errors"][0]
    assert (refusal["field"], refusal["choices"]) == ("model_id", [again, first])
