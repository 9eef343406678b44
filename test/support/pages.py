"""Reads the report's page in a browser."""


def column(page, number, table="nodes"):
    return page.locator(f"#{table} td:nth-child({number + 1})").all_text_contents()


def cards(page):
    return {
        title: rest
        for title, *rest in (
            c.locator("*").all_text_contents() for c in page.locator(".card").all()
        )
    }
