"""Text counts as shown if a browser shows it. Chromium checks the fixtures."""

import io
import random

import matplotlib.image
import numpy as np
import pytest

from nbfilter import tokens
from nbfilter.mail.content.html.page import read_page
from nbfilter.mail.content.html.values import SCREEN_WIDTH
from tests.support.clients.browser import browser_page
from tests.support.messages import mail


def sheet(css, body="<p class=a>WORD</p>"):
    return f"<style>{css}</style>{body}"


def styled(css):
    return f"<div style='{css}'>WORD</div>"


HIDDEN = [
    styled("display: NONE"),
    styled("visibility:collapse"),
    styled("opacity:.01"),
    styled("font-size:0"),
    styled("font:1px/0 serif"),
    styled("color:#fdfdfd"),
    styled("color:hsl(0,0%,99%)"),
    styled("color:rgba(0,0,0,0)"),
    styled("color:transparent"),
    styled("color:navy;background:#000085"),
    styled("background-color:currentColor"),
    styled("max-height:0;overflow:hidden"),
    styled("position:absolute;left:-9999px"),
    styled("margin:0 0 0 -200em"),
    styled("text-indent:-100in"),
    styled("position:absolute;clip:rect(0,0,0,0)"),
    styled("transform:scale(0)"),
    styled("display:/**/none"),
    styled("display:none!important;display:block"),
    "<p hidden>WORD",
    "<font color=#FFFFFF>WORD</font>",
    "<body text=white>WORD",
    "<table bgcolor=black width=300><td><font color='#000'>WORD</font></table>",
    "<div style='display:none'><p style='display:block'>WORD</p></div>",
    "<noframes>WORD</noframes>",
    "<title>WORD</title>",
    sheet("p{display:none}"),
    sheet("<!-- .a{display:none} -->"),
    sheet("/* } */ b,p.a{display:none}"),
    sheet(".a{color:#123}") + sheet(".a{background:#123}", ""),
    sheet("#x{display:none}p.a{display:block}", "<p id=x class=a>WORD"),
    sheet("div>p:first-child{font-size:0}", "<div><p>WORD</div>"),
    sheet("[lang|=x] b{opacity:0}", "<p lang=x-y><b>WORD"),
    sheet(".a{display:none!important}", "<p class=a style='display:block'>WORD"),
    sheet("@media screen{.a{display:none}}"),
    sheet("@media (min-width:1px){.a{display:none}}"),
    sheet(".a{display:none}@media print{.a{display:block}}"),
    sheet(":root{--ink:#fff}.a{color:var(--ink)}"),
    sheet(":root{--Ink:#fff;--ink:#000}.a{color:VAR(--Ink)}"),
    sheet("html{--a:#000}body{--a:#fff;--b:var(--a)}.a{--a:#000;color:var(--b)}"),
    sheet(".a{--gap: ;color:var(--gap) #fff}"),
    sheet(".a{--a:var(--b,#000);--b:var(--a);color:var(--a,#fff)}"),
    styled("display:var(--missing,none)"),
    styled("--n:255;color:rgb(var(--n) var(--n) var(--n))"),
    styled("--paper:#000;background:var(--paper)"),
    styled("--o:0;opacity:calc(var(--o) * 5)"),
    styled("font-size:calc(16px - 1em)"),
    styled("font-size:calc(1px - 90px)"),
    styled("font-size:clamp(0px,2vw,1px)"),
    styled("font-size:min(16px,(2px + 2px) / 4)"),
    styled("font-size:0;font-size:calc(16px + 2)"),
    styled("position:absolute;left:calc(-100vw * 3)"),
    styled("height:max(0px,-1em);overflow:hidden"),
    styled("color:oklch(1 0 0)"),
    styled("color:oklch(0.2 0 0 / 0)"),
    styled("color:lab(99 0 0)"),
    styled("color:color(display-p3 1 1 1)"),
    styled("color:#f00;background:oklch(62.8% 0.2577 29.23)"),
    styled("color:color-mix(in srgb,white 98%,black)"),
    styled("color:color-mix(in oklab,white,black);background:#636363"),
    styled("color:rgb(from black calc(r + 255) 255 255)"),
    styled("color:light-dark(#fff,#000)"),
    sheet(":root{color-scheme:dark}.a{color:#121212}"),
    sheet(":root{color-scheme:dark}.a{color:light-dark(#fff,#111)}"),
    sheet(":root{color-scheme:dark}.a{background:#fff}"),
    sheet(":root{color-scheme:light dark}.a{color:#fff}"),
    styled("line-height:0;overflow:hidden"),
    "<div style='line-height:0;overflow:hidden'><p style='margin:0'><b>WORD</b></p></div>",
    styled("clip-path:inset(50%)"),
    styled("clip-path:inset(0 100% 0 0)"),
    styled("clip-path:circle(0)"),
    styled("-webkit-clip-path:inset(50%)"),
    sheet("@media (min-width:calc(1px)){.a{display:none}}"),
    styled("clip-path:circle(70% at -900% 0)"),
    styled("clip-path:polygon(0 0,0 0,0 0)"),
    styled("clip-path:polygon(-900% 100%,100% -900%,-900% -900%)"),
    styled("--cut:inset(100%);clip-path:var(--cut)"),
]
SHOWN = [
    "WORD",
    styled("opacity:.9"),
    styled("font-size:2vw"),
    styled("color:#777"),
    styled("font-size:9px;color:#666"),
    styled("font-size:10px;color:#ccc"),
    styled("color:white;background:#c00"),
    styled("max-height:0"),
    styled("display:nothing"),
    styled("display:none;display:block"),
    styled("left:-9999px"),
    "<table><td bgcolor=navy><font color=white>WORD</font></table>",
    "<body bgcolor=black text=white>WORD",
    "<div style='font-size:0'><span style='font:14px serif'>WORD</span></div>",
    "<div style='font-size:0'><font size=3>WORD</font></div>",
    "<div style='visibility:hidden'><p style='visibility:visible'>WORD</p></div>",
    "<div style='color:white'><a href='https://shop.example/'>WORD</a></div>",
    "<p hidden>other<p>WORD",
    sheet("body{background:#000}.a{color:#fff}"),
    sheet("<!-- td{background:teal} -->", "<table><td style='color:white'>WORD</table>"),
    sheet(".a{display:none}p.a{display:block}"),
    sheet(".a{display:none}", "<p class=a style='display:block'>WORD"),
    sheet("/* .a{display:none} */"),
    sheet("@media print{.a{display:none}}"),
    "<style media=print>.a{display:none}</style><p class=a>WORD",
    sheet(".a:hover{display:none}"),
    sheet("div .a{display:none}"),
    sheet(":root{--ink:#eee;--paper:#123}body{color:var(--ink);background:var(--paper)}"),
    sheet("*{--a:#fff}.a{--a:#000;color:var(--a)}"),
    sheet(".a{--a:var(--b);--b:var(--a);color:var(--a)}"),
    styled("color:var(--missing)"),
    styled("color:var(--missing,var(--too,#222))"),
    styled("--s:15px;font:bold var(--s)/1.4 var(--face,serif)"),
    styled("--gap:8px;margin:calc(var(--gap) * 2) auto;width:calc(100% - 2 * var(--gap))"),
    styled("font-size:calc(1rem + 2px)"),
    styled("font-size:clamp(14px,1rem + 1vw,18px)"),
    styled("font-size:max(1em,80%)"),
    styled("width:calc(100%-20px);overflow:hidden"),
    styled("max-width:min(600px,100%);overflow:hidden;margin-top:env(safe-area-inset-top)"),
    styled("color:oklch(0.3 0.05 250)"),
    styled("color:#fff;background:oklch(45% 0.2 260deg)"),
    styled("color:#fff;background:linear-gradient(in oklch,oklch(.4 .1 20),lch(30 40 270))"),
    styled("color:color-mix(in srgb,currentcolor 80%,transparent)"),
    styled("color:hsl(from #036 h s calc(l + 10))"),
    styled("color:#222;color:light-dark(#222,#eee);background:light-dark(#fff,#111)"),
    sheet(":root{color-scheme:dark}"),
    sheet(":root{color-scheme:only dark}.a{color:#fff}"),
    sheet(":root{color-scheme:dark}.a{color:light-dark(#111,#eee)}"),
    sheet(":root{color-scheme:dark}.a{color:CanvasText}"),
    "<meta name=color-scheme content=dark><p style='color:#eee'>WORD",
    sheet(":root{color-scheme:light dark}.a{color:light-dark(#222,#eee)}"),
    sheet("body{background:#fff}@media(prefers-color-scheme:dark){.a{color:#fff}}"),
    sheet(".a{color:#222}@media(prefers-color-scheme:dark){body{background:#222}}"),
    sheet("p{--c:#222;color:var(--c)}@media(prefers-color-scheme:dark){p{--c:#fff}}"),
    styled("line-height:0"),
    styled("line-height:0;overflow:hidden;padding:20px"),
    "<div style='line-height:0;overflow:hidden'><b style='font:14px/1.4 serif'>WORD</b></div>",
    "<div style='line-height:0;overflow:hidden'><p>WORD</p></div>",
    styled("clip-path:inset(0 round 8px)"),
    styled("clip-path:inset(1px 2px)"),
    styled("padding:24px;clip-path:inset(10px)"),
    "<div style='line-height:0;overflow:hidden'><div style='padding:20px'>WORD</div></div>",
    styled("clip-path:circle(50%);text-align:center"),
    styled("clip-path:ellipse(100% 100% at 50% 40%)"),
    styled("clip-path:polygon(0 0,100% 0,100% calc(100% - 20px),0 100%)"),
    "<!--[if mso]><v:rect><center>WORD</center></v:rect><![endif]-->" + styled("mso-hide:all"),
    "<!--[if mso]><v:rect href='https://a.example/'>Go</v:rect><![endif]-->"
    "<a href='https://a.example/' style='mso-hide:all'>WORD</a>",
    "<iframe srcdoc='<p>WORD'></iframe>",
    "<iframe src='data:text/html,<p>WORD'></iframe>",
]
UNCLEAR = [
    "<div style='font-size:10%'><div style='font-size:50%'>WORD</div></div>",
    styled("font-size:.05em"),  # Chromium makes relative sizes at least 6 pixels
    styled("font-size:5px"),  # these two can be made out, but the eye passes over them
    styled("font-size:9px;color:#bbb"),
    sheet(".a{display:none}@media(max-width:600px){.a{display:block}}"),
    sheet("@media(max-width:600px){.a{display:none}}"),
    sheet("@media(prefers-color-scheme:dark){.a{display:none}}"),
    styled("mso-hide:all"),
    styled("color:white;background:url(cid:picture)"),
    sheet("p::before{content:'WORD'}", "<p>"),
    "<!--[if mso]><p>WORD</p><![endif]-->",
    "<img alt='WORD'>",
    sheet("@media(prefers-color-scheme:dark){.a{color:#222;background:#222}}"),
    sheet("@media(prefers-color-scheme:dark){.a{color:transparent}}"),
    sheet(":root{color-scheme:light dark}.a{color:light-dark(#000,#121212)}"),
    sheet(".a{color:var(--c)}@media(max-width:600px){:root{--c:#fff}}"),
    "<!--[if mso]>Other words<![endif]-->" + styled("mso-hide:all"),
    "<iframe hidden srcdoc='WORD'></iframe>",
    "<iframe width=1 height=1 src='data:text/html,WORD'></iframe>",
    "<iframe style='height:0' src='data:text/html,WORD'></iframe>",
]
IN_DOUBT = [
    styled("font-size:round(17px,2px)"),
    styled("color:attr(data-ink type(<color>))"),
    styled("color:#fff;background:contrast-color(white)"),
    styled("--n:16;font-size:var(--n)"),
    styled("clip-path:url(#shape)"),
    styled("clip-path:inset(0 0 0 50%)"),
    styled("font-size:0;font-size:calc(16px)"),  # a program that lacks calc() hides it
    styled("color:#fff;color:var(--ink,#000)"),
    sheet("@property --c{syntax:'<color>';inherits:false;initial-value:#fff}p{color:var(--c)}"),
    "<img src='data:image/svg+xml,<svg><text>WORD</text></svg>'>",
    "<a href='data:text/html,WORD'>Open</a>",
]


def found(markup):
    return set(tokens(mail.html(markup.replace("WORD", "kernel"))))


@pytest.mark.parametrize("markup", HIDDEN + UNCLEAR)
def test_text_that_may_not_show_is_kept_apart(markup):
    assert found(markup) & {"kernel", "hidden:kernel"} == {"hidden:kernel"}


@pytest.mark.parametrize("markup", SHOWN)
def test_text_that_shows_counts(markup):
    assert found(markup) & {"kernel", "hidden:kernel"} == {"kernel"}


def test_what_shows_counts_beside_other_text_too():
    """So none of it is shown merely for being in doubt."""
    other = "<div style='color:#000;background:#fff'>Other text</div>"
    assert [markup for markup in SHOWN if "kernel" not in found(markup + other)] == []


@pytest.mark.parametrize("markup", IN_DOUBT)
def test_text_in_doubt_counts_only_if_the_page_says_nothing_else(markup):
    assert "kernel" in found(f"{markup}<a href='https://shop.example/'>Unsubscribe</a>")
    assert found(f"<div>Cheap pills</div>{markup}") >= {"pills", "hidden:kernel"}


def test_a_long_page_in_modern_css_is_not_too_costly():
    resets = "".join(f"--shadow-{number}:0 0 #0000;" for number in range(40))
    css = (
        f"*{{{resets}}}:root{{color-scheme:light dark;--ink:light-dark(oklch(.2 .02 250),#eee)}}"
        "td{color:var(--ink);font:clamp(14px,1vw + 8px,18px)/1.5 var(--face,serif)}"
        ".a{--o:1;color:rgb(20 30 40 / var(--o));margin:calc(var(--gap,8px) * 2) 0}"
    )
    rows = "".join(
        f"<tr><td width={n}><p class=a>WORD <b>{n}</b></p></td></tr>" for n in range(300)
    )
    page = read_page(sheet(css, f"<table>{rows}</table>"))
    assert (page.shown.count("WORD"), page.unseen.strip()) == (300, "")


def test_variables_that_multiply_are_given_up():
    doubling = "".join(f"--v{n + 1}:var(--v{n}) var(--v{n});" for n in range(60))
    page = sheet(f":root{{--v0:0px;{doubling}}}.a{{margin:var(--v60)}}", "<p class=a>WORD</p>Pills")
    assert found(page) >= {"pills", "hidden:kernel"}


def test_no_value_breaks_the_reader():
    dice = random.Random(1)
    opening = """calc( min( clamp( var(--a, var(--b env(a, oklch( lab( color( color-mix( rgb(from
        hsl(from light-dark( inset( polygon( circle( ellipse( xywh( rect( path( url( (""".split()
    rest = """) ) ) ) , , / * + - 0 1 -3px 50% 1e99 1e99% 2em 9deg red #fff in srgb oklch at round
        none currentcolor r l alpha \\ /* ] { é""".split()
    names = "--a --b color background font font-size margin clip-path opacity color-scheme".split()
    for _ in range(1500):
        values = [
            dice.choices(opening, k=dice.randint(1, 2)) + dice.choices(rest, k=6) for _ in "ab"
        ]
        css = ";".join(f"{dice.choice(names)}:{' '.join(value)})" for value in values)
        page = read_page(styled(css))
        assert "WORD" in page.shown + page.unseen, css


_FILL_FRAMES = """sources => Promise.all(sources.map((source, number) => new Promise(loaded => {
    const frame = document.querySelectorAll("iframe")[number];
    frame.onload = loaded;
    frame.contentDocument.write(source);
    frame.contentDocument.close();
})))"""


def test_chromium_agrees():
    """A word is legible if turning it round plainly changes the picture."""
    fixtures, height = HIDDEN + SHOWN, 64

    def pictures(page, word):
        page.evaluate(_FILL_FRAMES, [markup.replace("WORD", word) for markup in fixtures])
        return np.split(matplotlib.image.imread(io.BytesIO(page.screenshot())), len(fixtures))

    with browser_page() as page:
        page.set_viewport_size({"width": SCREEN_WIDTH, "height": height * len(fixtures)})
        frame = f"<iframe frameborder=0 width={SCREEN_WIDTH} height={height} style=display:block>"
        page.set_content(f"<body style=margin:0>{f'{frame}</iframe>' * len(fixtures)}")
        pairs = zip(fixtures, pictures(page, "kernel"), pictures(page, "lenrek"), strict=True)
    legible = {markup for markup, a, b in pairs if (np.abs(a - b).max(axis=2) > 0.1).sum() > 20}
    assert legible == set(SHOWN)


def test_a_preheader_and_a_phone_layout_are_no_tricks():
    newsletter = sheet(
        ".phone{display:none}@media(max-width:600px){.phone{display:block}.wide{display:none}}",
        "<div style='display:none;max-height:0'>Preview&nbsp;&zwnj;&nbsp;&zwnj;&nbsp;</div>"
        "<div class=wide>Winter boots</div><div class=phone>Winter boots</div>",
    )
    assert found(newsletter) >= {"winter", "boots", "hidden:preview"}
    assert not [feature for feature in found(newsletter) if feature.startswith("trick:")]


def test_a_page_too_costly_to_lay_out_keeps_its_words_and_links():
    rules = "".join(f"p p b:nth-child({number}){{color:red}}" for number in range(4000))
    page = sheet(rules, "<b></b>" * 4000 + "<a href='https://shop.example/'>WORD</a>")
    assert found(page) >= {"hidden:kernel", "url:shop.example", "mime:costly-page"}
