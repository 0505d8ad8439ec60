"""The frozen records that the stages exchange. A `Verdict` is one line of a run's trace."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import ConfigDict

from .deduplication import compute_duplicate_key


def prepend_title(title: str, text: str) -> str:
    """Return `text` prefixed with `title`, which often names the referent of its pronouns."""
    return f"({title}) {text}" if title else text


@dataclass(frozen=True)
class Passage:
    """A unit of evidence. A sentence of a document has the id `DOCUMENT:SENTENCE`, counted from 0."""

    id: str
    text: str
    document: str | None = None
    title: str = ""
    sentence: int | None = None
    source_location: str = ""  # The page or section heading in its document.

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> tuple["Passage", ...]:
        """Return passages for the evidence texts that the user provides with a claim."""
        return tuple(cls(f"passage-{number}", text) for number, text in enumerate(texts, 1))

    @property
    def text_with_title(self) -> str:
        return prepend_title(self.title, self.text)


@dataclass(frozen=True)
class Rationale:
    """A set of gold passages that is evidence only as a whole, as in FEVER and SciFact, with its label if known."""

    passages: tuple[str, ...]
    label: str | None = None
    document: str = ""  # Set if the gold names a document but none of its sentences.


@dataclass(frozen=True)
class Claim:
    id: str
    text: str
    label: str | None = None
    evidences: tuple[str, ...] = ()
    rationales: tuple[Rationale, ...] = ()
    passages: tuple[Passage, ...] = ()  # User-provided evidence, which replaces retrieval.
    antecedent: str = ""  # The referent of its leading pronoun.
    parent_text: str = ""  # The claim that this sentence was split from, which determines its fold.
    paragraph: int | None = None  # The index of its paragraph in an article.

    @property
    def duplicate_key(self) -> str:
        return compute_duplicate_key(self.parent_text or self.text)

    def remove_gold(self) -> "Claim":
        """Return the claim that stages receive: without label and evidence, and prefixed with its antecedent."""
        parent_text = self.parent_text or (self.text if self.antecedent else "")
        return Claim(self.id, prepend_title(self.antecedent, self.text), parent_text=parent_text)


@dataclass(frozen=True)
class Candidate:
    """A passage in a claim's ranking. Ranks count from 1; `probability` is None without a reranker."""

    passage: Passage
    rank: int
    bm25_rank: int | None = None
    bm25_score: float = 0.0
    probability: float | None = None
    is_cited: bool = False
    context_before: str = ""  # The adjacent sentences that a prompt includes.
    context_after: str = ""
    is_user_provided: bool = False

    @property
    def text(self) -> str:
        """The text in a prompt."""
        return prepend_title(self.passage.title, self.text_without_title)

    @property
    def text_without_title(self) -> str:
        return " ".join(filter(None, (self.context_before, self.passage.text, self.context_after)))


@dataclass(frozen=True)
class GoldPassage:
    """The retrieval outcome of one gold passage."""

    passage: Passage
    retrieval_status: Literal["cited", "ranked too low", "not retrieved"]
    rank: int | None = None
    bm25_rank: int | None = None


@dataclass(frozen=True)
class Ranking:
    """A retriever's result for one claim: its top candidates, best first."""

    candidates: tuple[Candidate, ...] = ()
    weak_match: bool = False
    gold: tuple[GoldPassage, ...] = ()  # Set by the pipeline after retrieval.
    # Deeper rankings of corpus rows, which give the rank of a gold passage outside `candidates`.
    rows: Sequence[int] = field(default=(), repr=False, compare=False)
    bm25_rows: Sequence[int] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(
        cls, passages: Iterable[Passage], *, cite: int | None = None, probabilities: Sequence[float] = ()
    ) -> "Ranking":
        """Return the ranking of `passages`, which are ordered best first. The first `cite`, by default all, are cited.

        `probabilities` holds the probability that each passage is evidence, which becomes its pooling weight.
        """
        by_rank = dict(enumerate(map(float, probabilities), 1))
        candidates = tuple(
            Candidate(passage, rank, probability=by_rank.get(rank), is_cited=cite is None or rank <= cite)
            for rank, passage in enumerate(passages, 1)
        )
        return cls(candidates)

    @classmethod
    def from_user_passages(cls, passages: Iterable[Passage]) -> "Ranking":
        return cls(tuple(replace(candidate, is_user_provided=True) for candidate in cls.of(passages).candidates))

    @property
    def cited_passages(self) -> tuple[Passage, ...]:
        return tuple(candidate.passage for candidate in self.candidates if candidate.is_cited)

    @property
    def evidences(self) -> tuple[str, ...]:
        return tuple(passage.id for passage in self.cited_passages)


@dataclass(frozen=True)
class Demonstration:
    """A labelled claim in a prompt, with the texts of its gold passages."""

    id: str
    text: str
    label: str
    similarity: float = 0.0
    evidence: tuple[str, ...] = ()
    shared: bool = False  # One of the examples at the start of every claim's prompt.
    closeness: float = 1.0  # The fraction of the claim's IDF mass that it covers, if selected by similarity.

    @property
    def duplicate_key(self) -> str:
        return compute_duplicate_key(self.text)


@dataclass(frozen=True)
class ScoredPrompt:
    """One prompt, with the LLM's label-word logits."""

    text: str
    tokens: int
    logits: dict[str, float]  # By the template's answer names.
    words: dict[str, str]  # The label word of each answer.
    top_tokens: tuple[tuple[str, float], ...]  # The most probable next tokens, with their probabilities.
    passages: tuple[str, ...] = ()
    weight: float = 1.0  # The pooling weight: the reranker's probability for its passage.
    dropped_items: tuple[str, ...] = ()  # Too long or not representable: "claim", "passage ID", "demonstration ID".
    template: int = 0  # An index into the run's templates.
    excerpt: str = ""  # If the passage was split across prompts, the part in this one.
    is_stance_prompt: bool = False  # Its label depends on its passages, even if it has none.
    null_evidence_offsets: dict[str, float] = field(default_factory=dict)  # The claim-only part of each logit.
    has_relevance_prompts: bool = False  # Its template also scores whether a passage is relevant to the claim.
    relevance_scores: tuple["BinaryScore", ...] = ()
    relevance: float | None = None  # The log-odds that the passage is relevant.
    topic_log_odds: float | None = None  # The log-odds that a retrieved passage is on the claim's topic.
    auxiliary_scores: tuple["BinaryScore", ...] = ()  # For the template's `questions`.
    extra_logits: dict[str, float] = field(default_factory=dict)  # Of the template's `extra_words`.


@dataclass(frozen=True)
class BinaryScore:
    """A yes-or-no prompt, with the LLM's logits."""

    text: str
    logits: dict[str, float]  # By label word.
    log_odds: float  # Of yes, minus the log-odds of any threshold in the template.


@dataclass(frozen=True)
class Stance:
    """The label distribution that one scored passage gives the claim."""

    passage: str  # The passage id.
    label: str
    probabilities: dict[str, float]
    deciding: bool = False  # The verdict's label is attributed to it.
    excerpt: str = ""


@dataclass(frozen=True)
class LogisticModel:
    weights: list[list[float]]  # (labels, features)
    bias: list[float]
    interpolation_weight: float = 1.0  # The zero-shot distribution has the remaining weight.
    min_relevance: float | None = None  # A low quantile of the relevance log-odds of its train claims.


@dataclass(frozen=True)
class EstimatorParameters:
    """The attributes of a fitted scikit-learn `LogisticRegression`."""

    features: tuple[str, ...]  # The names that `extract_features` gives its columns.
    classes: tuple[str, ...]
    coefficients: list[list[float]]
    intercepts: list[float]


@dataclass(frozen=True)
class Calibration:
    """The fitted map from label-word logits to label probabilities.

    With enough train claims, `estimator` is set and decides alone. The later fields are for zero-shot tasks.
    """

    kind: Literal["train", "content-free", "none"]
    labels: tuple[str, ...]
    threshold: float = 0.0  # A verdict below this confidence is marked as an abstention.
    passages: int | None = None  # The number of passages for each claim in the fit.
    passage_threshold: float | None = None
    fold_estimators: dict[int, EstimatorParameters] = field(default_factory=dict)  # By held-out fold.
    estimator: EstimatorParameters | None = None  # Fitted on all folds, for new claims.
    models: dict[int, LogisticModel] = field(default_factory=dict)  # By held-out fold.
    logit_biases: list[dict[str, float]] = field(default_factory=list)  # Added to each template's logits.
    label_smoothing: float = 0.0


@dataclass(frozen=True)
class Ablation:
    """The verdict after one change, such as "without passage evidence-12"."""

    change: str
    label: str
    probabilities: dict[str, float]
    calibrated: bool


@dataclass(frozen=True)
class Verdict:
    """One claim's label, with the output of every stage. In a retrieval-only run, the label is empty."""

    __pydantic_config__ = ConfigDict(extra="forbid")  # A field that a migration missed must not be dropped silently.

    id: str
    text: str
    label: str = ""
    probabilities: dict[str, float] = field(default_factory=dict)  # By label, after calibration.
    raw_probabilities: dict[str, float] = field(default_factory=dict)  # By answer name, before calibration.
    calibration: Literal["train", "content-free", "none"] = "none"
    evidences: tuple[str, ...] = ()
    demonstrations: tuple[str, ...] = ()
    prompts: tuple[ScoredPrompt, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    demonstration_details: tuple[Demonstration, ...] = ()
    gold_label: str | None = None
    gold: tuple[GoldPassage, ...] = ()
    abstained: bool = False  # The confidence of `label` is below the threshold.
    weak_match: bool = False  # No retrieved passage is relevant to the claim.
    what_ifs: tuple[Ablation, ...] = ()
    stances: tuple[Stance, ...] = ()  # Of the scored passages, the deciding ones first.
    parts: tuple["Verdict", ...] = ()  # One for each sentence, if the claim was split.
    about: str = ""  # The claim's antecedent.
    paragraph: int | None = None

    @classmethod
    def from_ranking(cls, claim: Claim, ranking: Ranking) -> "Verdict":
        """Return the verdict with only its retrieval fields set."""
        return cls(
            claim.id,
            claim.text,
            evidences=ranking.evidences,
            candidates=ranking.candidates,
            gold_label=claim.label,
            gold=ranking.gold,
            weak_match=ranking.weak_match,
            about=claim.antecedent,
            paragraph=claim.paragraph,
        )

    @property
    def confidence(self) -> float:
        return self.probabilities.get(self.label, 0.0)

    @property
    def scored_candidates(self) -> tuple[Candidate, ...]:
        """The candidates that are in at least one prompt."""
        scored_ids = {id for part in (self, *self.parts) for prompt in part.prompts for id in prompt.passages}
        return tuple(candidate for candidate in self.candidates if candidate.passage.id in scored_ids)

    @property
    def deciding(self) -> tuple[tuple[Candidate, Stance], ...]:
        """The passages that the label is attributed to, with their stances, strongest first."""
        if self.parts:
            pairs = [pair for part in self.parts if part.label == self.label for pair in part.deciding]
            distinct = {(stance.passage, stance.excerpt): (candidate, stance) for candidate, stance in pairs}
            return tuple(distinct.values())
        candidates = {candidate.passage.id: candidate for candidate in self.candidates}
        return tuple((candidates[stance.passage], stance) for stance in self.stances if stance.deciding)

    @property
    def unread_ids(self) -> tuple[str, ...]:
        """The ids of the cited passages that are in no prompt."""
        scored_ids = {candidate.passage.id for candidate in self.scored_candidates}
        return tuple(id for id in self.evidences if id not in scored_ids) if self.label else ()

    @property
    def is_unread(self) -> bool:
        """Whether no model could represent the claim or one of its sentences, or none of its passages."""
        if not self.prompts:
            return any(part.is_unread for part in self.parts)
        dropped_items = [item for prompt in self.prompts for item in prompt.dropped_items]
        if any(item.startswith("passage ") for item in dropped_items) and not self.scored_candidates:
            return True
        return all("claim" in prompt.dropped_items for prompt in self.prompts)

    def to_prediction(self) -> "Prediction":
        return Prediction(
            self.id,
            self.text,
            self.label or None,
            self.evidences,
            self.confidence if self.label else None,
            self.abstained,
            self.weak_match,
            Ranking(self.candidates).cited_passages,
            deciding=self.deciding,
            unread_ids=self.unread_ids,
            is_unread=self.is_unread,
        )


@dataclass(frozen=True)
class Prediction:
    """One record of a predictions file. A retrieval-only file has no labels."""

    id: str
    text: str = ""
    label: str | None = None
    evidences: tuple[str, ...] = ()
    confidence: float | None = None
    abstained: bool = False
    weak_match: bool = False
    passages: tuple[Passage, ...] = ()  # The cited passages; empty if read from a file.
    rationales: tuple[Rationale, ...] = ()  # SciFact's predictions label each document.
    deciding: tuple[tuple[Candidate, Stance], ...] = ()
    unread_ids: tuple[str, ...] = ()
    is_unread: bool = False


@dataclass(frozen=True)
class TrainingCurve:
    """The losses of one reranker, by epoch."""

    name: str
    train_loss: tuple[float, ...]
    held_out_loss: tuple[float, ...]


@dataclass(frozen=True)
class SecondStageReport:
    """Out-of-fold evidence F before and after the second stage, on the claims that it was trained on."""

    claim_count: int
    candidate_count: int
    first_stage_f: float
    second_stage_f: float


@dataclass(frozen=True)
class RetrievalReport:
    """The ranker that a run used, and the reason. The metrics are out of fold, on train."""

    ranker: Literal["bm25", "transformer", "other"]
    reason: str
    passages: int
    bm25_f: float | None = None
    reranker_f: float | None = None
    bm25_recall: dict[int, float] = field(default_factory=dict)  # By cutoff.
    candidate_recall: float | None = None
    curves: tuple[TrainingCurve, ...] = ()
    second_stage: SecondStageReport | None = None


@dataclass(frozen=True)
class Run:
    """The verdicts on a set of claims, and the configuration that produced them."""

    name: str
    labels: tuple[str, ...]  # Empty in a retrieval-only run.
    verdicts: tuple[Verdict, ...] = field(repr=False)
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    inputs: dict[str, str] = field(default_factory=dict, repr=False)  # Paths, by role.
    created: str = ""
    cross_validated: bool = False  # The claims are train claims, classified out of fold.
    tokens: int = 0  # The input tokens of its prompts, with a shared prefix counted once.
    seconds: float = 0.0  # The scoring time, including that of cached scores.
    hardware: str = ""  # The precision and the device.
    report: RetrievalReport | None = field(default=None, repr=False)
    train_label_counts: dict[str, int] = field(default_factory=dict, repr=False)
    models: tuple[str, ...] = ()
    predictions_file: str = ""  # Set if the run was imported from another system's predictions.
    skipped_inputs: tuple[str, ...] = field(default=(), repr=False)  # Corpus files and records, with reasons.
    custom_stages: dict[str, str] = field(default_factory=dict, repr=False)  # Their names, by role.

    @property
    def unread_count(self) -> int:
        return sum(verdict.is_unread for verdict in self.verdicts)
