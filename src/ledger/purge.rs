//! Where to cut a long history, so that it can be purged in steps. A server takes no append to a
//! stream while it purges that, and the more it purges the longer that takes.

use super::snapshot::load_cost;

const STEP_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Steps {
    cuts: Vec<u64>,
    since_cut: usize,
}

impl Steps {
    /// Takes each stored record, in order.
    pub fn note(&mut self, sequence: u64, bytes: usize) {
        if self.since_cut >= STEP_BYTES {
            self.cuts.push(sequence);
            self.since_cut = 0;
        }
        self.since_cut += load_cost(bytes);
    }

    /// The sequences to purge up to, of which `before` is the last.
    pub fn take(&mut self, before: u64) -> Vec<u64> {
        let earlier = self.cuts.extract_if(.., |&mut cut| cut < before);
        earlier.chain([before]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_even_in_bytes_and_end_where_they_are_told_to() {
        let mut steps = Steps::default();
        (1..=20).for_each(|sequence| steps.note(sequence, 1 << 20));
        (21..=30).for_each(|sequence| steps.note(sequence, 4 << 20));
        assert_eq!(steps.take(25), [9, 17, 22, 24, 25]);
        assert_eq!(steps.take(28), [26, 28]);
    }
}
