"""The HTML audit, in Chromium."""

from itertools import pairwise

import pytest

from auditor.model.audit import Files
from auditor.model.finding import Location
from tests.report import samples

SMALL_PHONE = 320
MARKUP = "\"'></title></style></script></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}<!--"
CONTROLS = "\x1b[2J\x00\u202e\udcff"

ELEMENTS = """() => [...new Set([...document.querySelectorAll("*")].map(
    element => [element.tagName, ...element.getAttributeNames()].join(" ")))].sort()"""
# Text that runs off the screen, or that a card cuts off. Tables may scroll in their own box.
SPILLS = """() => [document.documentElement, ...document.querySelectorAll(".finding, .chart, pre")]
    .filter(element => element.scrollWidth > element.clientWidth).map(element => element.outerHTML.slice(0, 80))"""
# The WCAG contrast of each piece of text against what is behind it.
CONTRASTS = """() => {
    const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(value => value / 255)
        .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
        .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0);
    const behind = element => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
    };
    const hasText = element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim());
    return [...document.querySelectorAll("body :not(script)")].filter(hasText).map(element => {
        const pair = [getComputedStyle(element).color, behind(element)].map(colour => luminance(colour) + 0.05);
        return {text: element.textContent, ratio: Math.max(...pair) / Math.min(...pair), dark: pair[0] > pair[1]};
    });
}"""

every_sample = pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def shown_rules(page):
    return texts(page, ".finding:visible .rule-id")


def choose(page, group, label):
    page.get_by_role("radiogroup", name=group).get_by_role("radio", name=label).check()


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")


@every_sample
def test_the_page_fits_a_phone_and_its_links_lead_somewhere(visit, build):
    page = visit(build(), width=SMALL_PHONE)
    unfold(page)
    assert page.evaluate(SPILLS) == []
    targets = page.locator("a[href^='#']").evaluate_all("links => links.map(link => link.hash)")
    assert targets
    assert [target for target in targets if page.locator(target).count() != 1] == []


def test_a_run_lists_its_invariants_with_the_failed_ones_first(visit):
    assert texts(visit(samples.cpu_run()), "#invariants li") == [
        "failed Tensor memory stays level unbounded-tensor-list at nets/model.py:14",
        "held Replicas stay equal 2 parameters were equal on 2 ranks",
        "not exercised Each rank uses only its own GPU The run had no GPU",
    ]


def test_the_top_says_what_is_wrong_and_what_it_costs(visit):
    page = visit(samples.nvml_run())
    assert texts(page, "h1") == ["Found 1 error and 2 warnings"]
    assert texts(page, ".figures > div")[0] == "GPU memory lost to strays 2,397 MiB 3 stray contexts on GPU 0"
    first, second, _ = texts(page, ".digest li")
    assert "Every other rank keeps a CUDA context on GPU 0" in first
    assert first.endswith("nets/model.py:3 confirmed")
    assert "train.py:16 when --resume is given" in second
    assert page.locator(".digest").bounding_box()["y"] < page.viewport_size["height"] / 2


def test_a_finding_shows_source_chain_verdict_and_fix(visit):
    page = visit(samples.nvml_run())
    assert texts(page, "#finding-1 .label") == [
        "1 imported here",
        "2 runs on every rank, on cuda:0",
        "3 the device is only selected here",
    ]
    assert texts(page, "#finding-1 mark.primary") == ["torch.tensor([0.485, 0.456, 0.406]).cuda()"]
    assert texts(page, "#finding-1 .t-string") == ['"LOCAL_RANK"']
    assert texts(page, "#finding-1 dt") == ["Cost", "Verdict", "Fix"]
    assert texts(page, "#finding-1 .evidence li") == [f"rank {n} holds 799 MiB on GPU 0" for n in (1, 2, 3)]


@pytest.mark.parametrize("script", [True, False], ids=["script", "no-script"])
def test_filters_combine_and_clear(visit, script):
    page = visit(samples.nvml_run(), script=script)
    choose(page, "Severity", "warning")
    assert shown_rules(page) == ["load-without-map-location", "unbounded-tensor-list"]
    choose(page, "Verdict", "not reproduced")
    assert shown_rules(page) == ["unbounded-tensor-list"]
    choose(page, "Rule", "import-time-cuda")
    assert shown_rules(page) == []
    assert page.locator(".tally").is_visible()
    for group in ("Severity", "Verdict", "Rule"):
        choose(page, group, "all")
    assert len(shown_rules(page)) == 3


def test_filters_work_from_the_keyboard(visit):
    page = visit(samples.scan())
    page.get_by_role("radio").first.focus()
    page.keyboard.press("ArrowRight")
    assert shown_rules(page) == ["import-time-cuda"]


def test_links_reveal_a_filtered_finding_and_a_folded_rule(visit):
    page = visit(samples.scan())
    choose(page, "Severity", "warning")
    page.locator(".digest a").first.click()
    assert page.locator("#finding-1").is_visible()
    page.locator("#finding-1 .rule-id").click()
    assert page.locator("#about-0 .explanation").is_visible()


def test_the_page_says_the_same_without_script(visit):
    without = visit(samples.nvml_run(), script=False)
    assert texts(without, "body") == texts(visit(samples.nvml_run()), "body")
    without.locator("#about-0 summary").click()
    assert without.locator("#about-0 .explanation").is_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_legible(visit, scheme):
    audit = samples.nvml_run()
    audit.findings[2].severity, audit.gaps = "note", ["a budget ran out"]
    pieces = visit(audit, color_scheme=scheme).evaluate(CONTRASTS)
    assert [piece for piece in pieces if piece["ratio"] < 4.5] == []
    assert pieces[0]["dark"] == (scheme == "dark")


def test_the_grid_marks_strays_in_words(visit):
    page = visit(samples.gpus())
    assert texts(page, ".grid thead th") == ["Process", "GPU 5", "GPU 6", "GPU 7", "GPU 8"]
    assert texts(page, ".grid tbody td:nth-child(2)") == ["6,547 MiB own", *["799 MiB stray"] * 3]
    assert texts(page, ".grid tfoot td") == ["2,397 MiB", "none", "none", "none"]


def test_the_grid_groups_gpus_by_their_node(visit):
    page = visit(samples.two_nodes())
    assert texts(page, ".grid .nodes th") == ["Node 0", "Node 1"]
    assert texts(page, ".grid tbody tr:last-child td") == [
        *["on another node"] * 2,
        "bare context stray",
        "5,120 MiB own",
    ]
    heading, stray = (
        page.locator(".grid .nodes th").last.bounding_box(),
        page.locator(".grid .stray").last.bounding_box(),
    )
    assert heading["x"] == stray["x"]


def test_growth_is_charted_and_the_tree_adds_up(visit):
    page = visit(samples.cpu_run())
    assert texts(page, ".figures .harmful") == ["+4,000 B"]
    tensors = page.locator(".chart").first
    assert texts(tensors, ".legend li") == ["ranks 0, 1: +20,000 B by step 6"]
    dots = [dot.bounding_box() for dot in tensors.locator("circle").all()]
    assert len(dots) == 6
    assert all(left["x"] < right["x"] and left["y"] > right["y"] for left, right in pairwise(dots))
    assert texts(page, ".tree tbody td:nth-child(2)") == ["188 MiB", "403 MiB", "61 MiB", "394 MiB"]
    assert texts(page, ".tree tfoot tr") == ["Total 1,045 MiB"]


def test_growth_that_no_finding_blames_is_not_shown_as_harm(visit):
    page = visit(samples.audit_of(command="dryrun", run=samples.run_of([samples.rank(0)])))
    assert "+4,000 B" in texts(page, ".figures .value")
    assert texts(page, ".figures .harmful") == []


def test_what_was_skipped_or_not_exercised_is_listed(visit):
    assert "old/legacy.py: syntax error at line 3" in texts(visit(samples.scan()), "#coverage li")
    page = visit(samples.cpu_run())
    assert "import-time-cuda at nets/model.py:3: this run had no GPU" in texts(page, "#coverage li")
    assert "Not measured" in texts(page, "#gpus")[0]


def test_a_crash_leads_the_page_with_the_jobs_own_error(visit):
    page = visit(samples.crashed_run())
    assert texts(page, "h1.incomplete") == ["No findings, but the audit is incomplete"]
    assert texts(page, "h2")[0] == "The run crashed before its first step"
    assert texts(page, ".output")[0].endswith(
        "FileNotFoundError: [Errno 2] No such file or directory: 'data/train.bin'"
    )


def test_only_a_whole_audit_looks_clean(visit):
    assert texts(visit(samples.clean()), "h1.clean") == ["No findings"]
    assert texts(visit(samples.audit_of(files=Files(0), jobs=[])), "h1.incomplete") == ["Nothing was scanned"]


@pytest.mark.parametrize(
    "build", [samples.scan, samples.nvml_run, samples.crashed_run, samples.gpus, samples.named_jobs]
)
def test_hostile_text_in_any_field_stays_text(visit, build):
    # The content security policy is off, so that the escaping is tested on its own.
    page = visit(samples.poisoned(build(), MARKUP + CONTROLS), width=SMALL_PHONE, bypass_csp=True)
    harmless = visit(samples.poisoned(build(), " x"))
    assert set(page.evaluate(ELEMENTS)) <= set(harmless.evaluate(ELEMENTS))
    assert page.locator("script").count() == 1
    unfold(page)
    body = page.locator("body").inner_text()
    assert MARKUP + r"\x1b[2J\x00\u202e\xff" in body
    assert not set(body) & set("\x1b\x00\u202e")
    assert page.evaluate(SPILLS) == []


def test_hostile_source_and_file_names_are_shown_as_they_are(visit):
    path, line = "<b>&amp;.py", f'kept.append("{MARKUP}")'
    sources = {path: line}
    page = visit(samples.audit_of([samples.finding(samples.span(path, line, sources))], sources), bypass_csp=True)
    assert texts(page, ".frame figcaption") == [path]
    assert texts(page, "mark.primary") == [line]


def test_only_web_addresses_become_links(visit):
    audit = samples.scan()
    sources = ("javascript:alert(1)", "https://example.org/a")
    audit.rules = {"import-time-cuda": samples.rule_text("import-time-cuda", sources=sources)}
    links = visit(audit).locator("a:not([href^='#'])")
    assert links.evaluate_all("links => links.map(link => link.href)") == ["https://example.org/a"]


def test_a_generated_line_is_cut_around_the_fault(visit):
    sources = {"w" * 200 + ".py": "data = [" + "1, " * 50_000 + "ones.cuda()]"}
    (path,) = sources
    page = visit(samples.audit_of([samples.finding(samples.span(path, "ones.cuda()", sources))], sources), width=320)
    assert texts(page, "mark.primary") == ["ones.cuda()"]
    assert len(texts(page, ".row code")[0]) < 500
    assert page.evaluate(SPILLS) == []


def test_the_top_lists_only_the_first_of_many_findings(visit):
    page = visit(samples.audit_of([samples.finding(Location("train.py", n, 1, n, 2)) for n in range(1, 21)]))
    assert page.locator(".finding").count() == 20
    assert page.locator(".digest li").count() == 6
    assert texts(page, "#overview .aside") == ["14 more below"]


def test_several_jobs_have_a_section_each_and_the_failed_one_is_open(visit):
    page = visit(samples.named_jobs())
    assert [text.split()[0] for text in texts(page, "#jobs summary")] == ["pretrain", "tune"]
    assert texts(page, "#jobs details[open] > summary code") == ["tune"]
    assert "with 1 stand-in" in texts(page, "#jobs summary")[0]
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert len(ids) == len(set(ids))
