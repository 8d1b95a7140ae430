//! Which dead letters, or which messages of a stream, an operator means.

use crate::{
    model::{
        Message, Time, subjects,
        text::{MAX_TEXT, count, cut},
    },
    proto::{
        api::{DeadLetterFilter, ReplayFilter},
        store::{Cause, Criteria, DeadLetter},
    },
    store::Lookup,
};

const MAX_IDS: usize = 50_000;
const MAX_ID_BYTES: usize = 2 << 20;
const MAX_SEQUENCES: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub criteria: Criteria,
    /// Sorted, each once.
    pub ids: Vec<String>,
    /// For people. Empty if nothing is set.
    pub words: String,
}

impl Filter {
    /// The error says what is wrong with it.
    pub fn of_letters(filter: Option<&DeadLetterFilter>) -> Result<Self, String> {
        let filter = filter.cloned().unwrap_or_default();
        if filter.sequences.len() > MAX_SEQUENCES {
            return Err(format!("a filter holds at most {MAX_SEQUENCES} sequences"));
        }
        let criteria = Criteria {
            dead_letters: true,
            cause: cause(&filter.cause)?.into(),
            sequences: filter.sequences,
            key: filter.key,
            subject: filter.subject,
            reason: filter.reason.to_lowercase(),
            exact_reason: filter.exact_reason,
            handler_version: filter.handler_version,
            since: filter.since.map_or(0, |time| Time::from_proto(time).0),
            until: filter.until.map(|time| Time::from_proto(time).0),
        };
        Self::new(criteria, filter.ids, Vec::new(), filter.all)
    }

    /// Its range of sequences is left to the caller.
    pub fn of_stream(filter: &ReplayFilter) -> Result<Self, String> {
        let &ReplayFilter {
            from_sequence: from,
            to_sequence: to,
            ..
        } = filter;
        if to > 0 && from > to {
            return Err(format!(
                "the first sequence, {from}, is after the last, {to}"
            ));
        }
        let criteria = Criteria {
            subject: filter.subject.clone(),
            since: filter.since.map_or(0, |time| Time::from_proto(time).0),
            until: filter.until.map(|time| Time::from_proto(time).0),
            ..Criteria::default()
        };
        let bounds = [("from", from), ("to", to)]
            .into_iter()
            .filter(|&(_, bound)| bound > 0);
        let words = bounds
            .map(|(name, bound)| format!("{name} sequence {bound}"))
            .collect();
        Self::new(criteria, filter.ids.clone(), words, filter.all)
    }

    fn new(
        criteria: Criteria,
        mut ids: Vec<String>,
        mut words: Vec<String>,
        all: bool,
    ) -> Result<Self, String> {
        if ids.len() > MAX_IDS || ids.iter().map(String::len).sum::<usize>() > MAX_ID_BYTES {
            return Err(format!(
                "a filter holds at most {MAX_IDS} ids, and 2 MiB of them"
            ));
        }
        ids.sort();
        ids.dedup();
        if ids.iter().any(|id| id.is_empty() || id.len() > MAX_TEXT) {
            return Err("an id has 1 to 1,024 bytes".into());
        }
        match &ids[..] {
            [] => {}
            [id] => words.push(format!("id {:?}", cut(id, 200))),
            few if few.len() <= 5 => words.push(cut(&format!("ids {few:?}"), 400)),
            many => words.push(count(many.len(), "id")),
        }
        match &criteria.sequences[..] {
            [] => {}
            [sequence] => words.push(format!("sequence {sequence}")),
            many => words.push(count(many.len(), "sequence")),
        }
        let texts = [
            ("key", &criteria.key),
            ("subject", &criteria.subject),
            ("reason containing", &criteria.reason),
            ("handler version", &criteria.handler_version),
        ];
        let exact = criteria
            .exact_reason
            .as_ref()
            .map(|reason| ("reason", reason));
        for (name, text) in texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .chain(exact)
        {
            if text.len() > MAX_TEXT {
                return Err(format!("the filter's {name} is longer than 1 KiB"));
            }
            words.push(format!("{name} {:?}", cut(text, 200)));
        }
        if !criteria.subject.is_empty() {
            subjects::check_filter(&criteria.subject)
                .map_err(|why| format!("the filter's subject is not a NATS filter: {why}"))?;
        }
        if criteria.cause() != Cause::Unspecified {
            words.push(format!("cause {}", criteria.cause().name()));
        }
        if criteria.until.is_some_and(|until| until < criteria.since) {
            return Err("`since` is after `until`".into());
        }
        words.extend((criteria.since > 0).then(|| format!("since {}", Time(criteria.since))));
        words.extend(criteria.until.map(|until| format!("until {}", Time(until))));
        let words = if all && words.is_empty() {
            "all".into()
        } else {
            words.join(", ")
        };
        Ok(Self {
            criteria,
            ids,
            words,
        })
    }

    /// So that a change to everything is never made by leaving a filter out.
    pub fn chosen(self) -> Result<Self, String> {
        match self.words.is_empty() {
            true => Err("the filter is empty; set `all` if that is meant".into()),
            false => Ok(self),
        }
    }

    /// Where an id is in the list.
    pub fn index(&self, id: &str) -> Option<usize> {
        self.ids
            .binary_search_by(|listed| listed.as_str().cmp(id))
            .ok()
    }

    fn takes(&self, id: &str, subject: &str, time: u64) -> bool {
        let Criteria {
            subject: filter,
            since,
            until,
            ..
        } = &self.criteria;
        (self.ids.is_empty() || self.index(id).is_some())
            && (filter.is_empty() || subjects::covers(filter, subject))
            && (*since..=until.unwrap_or(u64::MAX)).contains(&time)
    }

    pub fn takes_message(&self, id: &str, message: &Message) -> bool {
        self.takes(id, message.subject(), message.position.time)
    }

    pub fn takes_letter(&self, letter: &DeadLetter) -> bool {
        let (Some(message), Some(doom), criteria) = (&letter.message, &letter.doom, &self.criteria)
        else {
            return false;
        };
        let version = letter
            .failures
            .last()
            .map(|failure| &failure.handler_version);
        self.takes(&message.id, &message.subject, doom.time)
            && (criteria.sequences.is_empty()
                || criteria.sequences.contains(&letter.position().sequence))
            && (criteria.key.is_empty() || message.key.as_ref() == Some(&criteria.key))
            && (criteria.cause() == Cause::Unspecified || criteria.cause == doom.cause)
            && (criteria.reason.is_empty() || doom.reason.to_lowercase().contains(&criteria.reason))
            && criteria
                .exact_reason
                .as_ref()
                .is_none_or(|reason| *reason == doom.reason)
            && (criteria.handler_version.is_empty() || version == Some(&criteria.handler_version))
    }

    /// What to ask the store for. A few letters are found by their subjects sooner than by reading all.
    pub fn lookups(&self) -> Vec<Lookup<'_>> {
        match (&self.ids[..], &self.criteria.sequences[..]) {
            (ids, _) if (1..=200).contains(&ids.len()) => {
                ids.iter().map(|id| Lookup::Id(id)).collect()
            }
            (_, &[sequence]) => vec![Lookup::Sequence(sequence)],
            _ => vec![Lookup::All],
        }
    }
}

fn cause(name: &str) -> Result<Cause, String> {
    if name.is_empty() {
        return Ok(Cause::Unspecified);
    }
    let causes = || (1..).map_while(|n| Cause::try_from(n).ok());
    causes().find(|cause| cause.name() == name).ok_or_else(|| {
        let names: Vec<_> = causes().map(Cause::name).collect();
        format!(
            "there is no cause {:?}; there are {}",
            cut(name, 100),
            names.join(", ")
        )
    })
}
