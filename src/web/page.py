"""The layout of the workbench page, and the bindings from its events to their handlers."""

from collections.abc import Sequence

import gradio as gr

from ..verifier import Verifier
from .actions import Actions

SCROLL_TO_RESULT_JS = "() => document.getElementById('result').scrollIntoView({block: 'nearest'})"
PAGE_CSS = """
#source textarea { font-family: ui-monospace, monospace; font-size: 12px; }
#result :is(table, tr, th, td) { border-width: 0; }
/* `position: sticky` has no effect inside an ancestor that clips its overflow. */
body:has(#result-column), body :has(#result-column) { overflow: visible !important; }
@media (min-width: 50rem) {
  #result-column { align-self: flex-start; max-height: 98vh; overflow: auto; position: sticky !important; top: 0; }
}
"""


def build_page(verifier: Verifier, claim_texts: Sequence[str]) -> gr.Blocks:
    """Build the page, with `claim_texts` as the options of its claim dropdown."""
    actions = Actions(verifier)
    sources = actions.template_sources
    initial_name = next(iter(sources))
    with gr.Blocks(title="claimsift workbench", analytics_enabled=False, fill_width=True) as page:
        gr.HTML("<h1>claimsift workbench</h1>")
        with gr.Row():
            with gr.Column(min_width=280):
                claim_dropdown = gr.Dropdown(
                    list(claim_texts), value=None, label="Select a claim", visible=bool(claim_texts)
                )
                claim = gr.Textbox(label="Claim", placeholder="Or type one, and press Enter")
                check_button = gr.Button("Check", variant="primary")
                with gr.Accordion("Evidence and demonstrations", open=False):
                    passages = gr.Textbox(
                        label="Evidence", lines=3, info="One passage per line. If empty, evidence is retrieved."
                    )
                    demonstrations = gr.Textbox(
                        label="Demonstrations", lines=2, info="One LABEL: claim per line. If empty, they are selected."
                    )
                    retrieve_button = gr.Button("Fill in from retrieval")
                with gr.Accordion("Template and label words", open=False):
                    template_name = gr.Dropdown(list(sources), value=initial_name, label="Start from")
                    template_source = gr.Textbox(
                        sources[initial_name], label="Template", lines=16, max_lines=24, elem_id="source"
                    )
                    test_template_button = gr.Button("Test on the claim", variant="primary")
                    compare_button = gr.Button("Quick A/B test")
                    file_name = gr.Textbox("mine", label="File name")
                    save_button = gr.Button("Save the template")
                with gr.Accordion("Pinned claims", open=False):
                    expected_label = gr.Dropdown(list(verifier.get_labels()), label="Expected label")
                    with gr.Row():
                        pin_button = gr.Button("Pin the claim", min_width=120)
                        unpin_button = gr.Button("Unpin", min_width=120)
                    evaluate_pins_button = gr.Button("Evaluate all pins")
            with gr.Column(min_width=280, elem_id="result-column"):
                result = gr.HTML(elem_id="result", min_height=160)

        claim_inputs = [claim, passages, demonstrations]
        template_inputs = [template_name, template_source]
        check_inputs = [*claim_inputs, *template_inputs]
        claim_selected = claim_dropdown.input(lambda text: (text, "", ""), claim_dropdown, claim_inputs)
        claim_selected.then(actions.check_claim, check_inputs, result)
        template_name.input(sources.get, template_name, template_source)
        retrieve_button.click(actions.retrieve_prompt_inputs, claim, [passages, demonstrations])
        for events, handler, inputs in (
            ([check_button.click, test_template_button.click, claim.submit], actions.check_claim, check_inputs),
            ([compare_button.click], actions.compare_templates, template_inputs),
            ([save_button.click], actions.save_template, [file_name, template_source]),
            ([pin_button.click], actions.pin_claim, [claim, expected_label, passages]),
            ([unpin_button.click], actions.unpin_claim, [claim]),
            ([evaluate_pins_button.click], actions.evaluate_pins, template_inputs),
        ):
            gr.on(events, handler, inputs, result).then(None, js=SCROLL_TO_RESULT_JS)
    return page
