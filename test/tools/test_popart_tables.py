from generate_popart_tables import PAGE, page


def test_the_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `make reference`"
