"""Series with dates, clock changes, and headers or tables beyond the first."""

import numpy as np
import pandas as pd
import pytest

import jaxssp as js

DAYS = pd.to_datetime(["1999-12-30", "1999-12-31", "2000-01-03", "2000-02-01", "2000-10-02"])
MONTHS = pd.to_datetime(["1999-07-01", "1999-10-01", "2000-01-01", "2000-04-01", "2000-10-01"])
HOURS = pd.date_range("2026-03-31 09:00", periods=18, freq="h")


def table(stamps, title="when"):
    """Row `i` has the value `i`."""
    return pd.DataFrame({title: stamps, "x": range(len(stamps))})


def spelt(stamps, form):
    return [form(stamp) if callable(form) else stamp.strftime(form) for stamp in stamps]


def test_newest_first(inputs):
    path = inputs / "newest-first.csv"
    assert js.read_series(path, "Close").tolist() == [10, 11, 12, 13, 14]
    assert js.read_series(path, "Close", order="file").tolist() == [14, 13, 12, 11, 10]
    indexed = pd.read_csv(path, index_col=0, parse_dates=True).rename_axis(None)
    for frame in (indexed, indexed.tz_localize("Asia/Tokyo"), indexed.to_period("D")):
        assert js.read_series(frame, "Close").tolist() == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("title", "stamps"),
    [
        *(
            ("when", spelt(DAYS, form))
            for form in (
                *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y"),
                *(
                    "%d-%b-%y",
                    "%d %B %Y",
                    "%b %d, %Y",
                    "%A, %B %d, %Y",
                    "%d%b%Y",
                    "%Y-%m-%dT00:00Z",
                ),
                *("%a %b %d 16:00:00 %Y", "%d.%m.%Y - 31.12.2001", "%G-W%V-%u", "16:00 %d/%m/%Y"),
                lambda day: f"{day.month}/{day.day}/{day.year} 12:00 AM",
                lambda day: f"{day.year}年{day.month}月{day.day}日",
                lambda day: f"{day.day}th of {day:%B %Y}",
                lambda day: day.strftime("%d/%m/%Y" if day.day > 12 else "%Y-%m-%d"),
            )
        ),
        *(
            ("", spelt(MONTHS, form))
            for form in (
                *("%Y%m", "%Y-%m", "%m/%Y", "%m.%Y", "%b %Y", "%YM%m", "%d/%m/%Y"),
                lambda day: f"{day.year}Q{day.quarter}",
                lambda day: f"Q{day.quarter} {day.year}",
            )
        ),
        *(
            ("time", spelt(HOURS, form))
            for form in (
                *("%d/%m/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S.%f+05:30", "%Y%m%d%H", "%Y%m%dT%H%M%S"),
                lambda hour: f"{hour:%d.%m.%Y %H:%M} - {hour + pd.Timedelta('1h'):%d.%m.%Y %H:%M}",
                lambda hour: f"{hour:%Y-%m-%d %H:%M}-{hour + pd.Timedelta('1h'):%H:%M}",
                lambda hour: int(hour.timestamp()),
            )
        ),
        ("Date", spelt(DAYS, "%d%m%Y")),
        ("time", [46108 + hour / 24 for hour in range(5)]),
        ("DATE", [36524, 36525, 36528, 36557, 36801]),
        ("TimeStamp", spelt(HOURS, lambda hour: int(hour.timestamp()) * 1000)),
        ("Date", [1999.75, 2000, 2000.25, 2000.5, 2001]),
        ("Year", [1998, 1999, 2001, 2005, 2006]),
        ("day", [1, 2, 3, 4, 5]),
        ("at", ["9:30", "10:00", "10:30", "11:00", "11:30"]),
    ],
    ids=lambda value: str(value[0]) if isinstance(value, list) else value,
)
def test_any_spelling_comes_back_oldest_first(saved, title, stamps):
    rows = table(stamps, title)
    for mixed in (rows, rows[::-1], pd.concat([rows[1::2], rows[::2]])):
        values = js.read_series(saved(mixed.to_csv(index=False)), "x")
        assert values.tolist() == [*range(len(rows))]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": 7, "Trade date": "%d/%m/%Y", "Time": "%H:%M"},
        {"Date": "%Y-%m-%d", "Hour": "%H"},
        {"Year": "%Y", "Month": "%B", "Day": "%d", "Hour": "%H"},
    ],
)
def test_a_time_in_several_columns(columns):
    parts = {title: HOURS.strftime(str(form)) for title, form in columns.items()}
    rows = pd.DataFrame({"x": range(len(HOURS)), **parts}).sample(frac=1, random_state=0)
    assert js.read_series(rows, "x").tolist() == [*range(len(HOURS))]


@pytest.mark.parametrize(
    ("title", "stamps"),
    [
        ("hour", [22, 23, 0, 1, 2]),
        ("month", [3, 4, 5, 1, 2]),
        ("at", ["09:00", "10:00", "11:00", "09:00", "10:00"]),
        ("time", [3.5, 1.25, 9, 2, 4.5]),
        ("season", ["FY2024", "FY2025"]),
        ("time", [34200.5, 57000.25, 34201.5]),
        ("rank", [5, 4, 3, 2, 1]),
        ("", [5, 4, 3, 2, 1]),
        ("Date", ["2026-03-02", "2026-03-02", "2026-03-03", "2026-03-03", "2026-03-04"]),
        ("Date", ["26-03-30", "26-03-31"]),
        ("Date", ["Nov-99", "Dec-99", "Jan-00"]),
    ],
)
def test_what_is_in_order_or_is_no_time_stays_as_it_is(title, stamps):
    assert js.read_series(table(stamps, title), "x").tolist() == [*range(len(stamps))]


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (["01/02/2024", "02/01/2024"], "line 2 .*'01/02/2024' can be read .* more than one order"),
        (["26-03-30", "26-03-31", "26-04-01"], "more than one order"),
        (["13/01/2024", "01/14/2024", "15/01/2024"], "line 3 .*cannot be read"),
        (["2024-02-28", "2024-02-30"], "line 3 .*cannot be read"),
        (["2024-02-27", "", "2024-02-29"], "line 3 .*cannot be read"),
        (["3. März 2026", "2. März 2026"], "line 2 .*cannot be read"),
        (["Mar 30", "Mar 31", "Apr 01"], "cannot be read"),
        (["31/12/68", "31/12/69", "31/12/70"], "line 2 .*cannot be read"),
        (["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-03"], "line 4 .*more than once"),
        (["2024-01-02", "2024-01-02", "2024-01-01", "2024-01-01"], "more than once"),
        (np.repeat(HOURS, 2), "line 5 .*more than once"),
        ([*HOURS[:-3] - pd.Timedelta("2D"), *pd.date_range("2026-04-01", periods=96, freq="15min")],
         "line 2 .*steps of 60 minutes"),
        (np.repeat(DAYS[:3], [24, 23, 24]), "line 26 .*has 23 rows"),
    ],
)  # fmt: skip
def test_doubtful_dates_are_refused_unless_the_file_orders_them(saved, stamps, message):
    path = saved(table(stamps, "Date").to_csv(index=False))
    with pytest.raises(ValueError, match=f"{message}.*order='file'"):
        js.read_series(path, "x", missing="previous")
    assert js.read_series(path, "x", order="file").tolist() == [*range(len(stamps))]


@pytest.mark.parametrize(
    "text",
    [
        "Country,Year,x\nPeru,2026,2\nPeru,2025,1",
        "Series,Year,Period,x\nA,2026,M02,2\nA,2026,M01,1",
        "Symbol,TradeDate,x\nA,20260303,2\nA,20260302,1",
        ",day,x\n0,2,2\n1,1,1",
        "open_time,x\n1774573200000,2\n1774569600000,1",
    ],
)
def test_dates_in_other_places(saved, text):
    assert js.read_series(saved(text), "x").tolist() == [1, 2]


def test_periods_that_are_not_read_must_not_fall():
    with pytest.raises(ValueError, match=r"row 1 .*'FY2025' has an earlier year"):
        js.read_series(table(["FY2026", "FY2025"]), "x")


def test_two_tickers_are_not_one_series():
    with pytest.raises(ValueError, match="both 'ABC' and 'XYZ'"):
        js.read_series(table(np.repeat(DAYS, 2)).assign(symbol=["ABC", "XYZ"] * 5), "x")


def test_a_day_of_23_hours(inputs):
    with pytest.raises(ValueError, match=r"line 52 .*'2026-03-29 03:00' is 120 minutes after"):
        js.read_series(inputs / "clock-change.csv", "price")
    prices = js.read_series(inputs / "clock-change.csv", "price", missing="previous")
    assert prices.tolist() == ([10] * 12 + [50] * 12) * 5
    mdp, market = js.problems.battery(prices, capacity=1)
    total = market.steps[..., 0].sum(axis=0)[:, None, None] * market.pairs[..., 0]
    assert js.plan(mdp, total).value == 200


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M%z", "%d/%m/%Y %H:%M (%Z)"])
@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize("direction", [1, -1])
def test_clock_changes(form, each, direction):
    def read(first, hours, **options):
        stamps = pd.date_range(first, periods=hours * each, freq=f"{60 // each}min", tz="CET")
        return js.read_series(table(stamps.strftime(form))[::direction], "x", **options).tolist()

    two, three = 2 * each, 3 * each
    spring = [*range(two), *[two - 1] * each, *range(two, 23 * each)]
    assert read("2026-03-29", 23, missing="previous") == spring
    assert read("2026-10-25", 25, missing="previous") == [
        *range(three),
        *range(4 * each, 25 * each),
    ]
    for first, hours in [("2026-03-29", 23), ("2026-10-25", 25)]:
        assert read(first, hours, missing="drop") == [*range(hours * each)]
        with pytest.raises(ValueError, match="would shift every later step"):
            read(first, hours)


def test_nights_breaks_weekends_and_short_days_are_no_gaps():
    hours = pd.date_range("2026-11-16", "2026-12-05", freq="h")
    weekdays = hours[(hours.day_of_week < 5) & (hours.day != 26)]
    trading = weekdays[weekdays.hour.isin([9, 10, 11, 13, 14, 15])]
    trading = trading[(trading.day != 27) | (trading.hour < 11)]
    currency = weekdays[(weekdays.day != 27) | (weekdays.hour < 18)] - pd.Timedelta("2h")
    for stamps in (weekdays, trading, trading[:12], currency, hours[hours.day != 20]):
        assert js.read_series(table(stamps), "x").tolist() == [*range(len(stamps))]
    for stamps, length in [(trading.delete(7), len(trading)), (hours.delete(range(50, 80)), 457)]:
        with pytest.raises(ValueError, match="would shift"):
            js.read_series(table(stamps), "x")
        assert len(js.read_series(table(stamps), "x", missing="previous")) == length


def test_previous_means_earlier(saved):
    text = "Date,x\n2026-03-04,3\n2026-03-03,\n2026-03-02,1\n"
    assert js.read_series(saved(text), "x", missing="previous").tolist() == [1, 1, 3]


def test_a_header_of_several_rows(inputs, saved):
    assert js.read_series(inputs / "three-header-rows.csv", "Close").tolist() == [10.5, 11.5, 9.5]
    assert js.read_series(saved("day,x\n,EUR/MWh\n1,5\n"), "x").tolist() == [5]
    assert js.read_series(saved("x,Date\n-,\n5,2026-03-02\n"), "x").tolist() == [5]
    path = saved("Price,Close,Close\nTicker,ABC,XYZ\nDate,,\n2026-03-03,2,4\n2026-03-02,1,3\n")
    for source in (path, pd.read_csv(path, header=[0, 1], index_col=0)):
        assert js.read_series(source, "Close XYZ").tolist() == [3, 4]
        with pytest.raises(ValueError, match="did you mean 'Close "):
            js.read_series(source, "Close")


def test_the_first_of_two_tables(inputs, saved):
    text = (inputs / "two-tables.csv").read_text()
    wider = text.replace("year\n,Market,Small", "year\n,Market,Small,Big")
    for content in (text, wider):
        with pytest.warns(UserWarning, match="line 9 begins a second table"):
            assert js.read_series(saved(content), "Market").tolist() == [1.5, -0.5, 2]
    assert js.read_series(saved(",x\n202601,1\n\nCopyright 2026\n"), "x").tolist() == [1]
