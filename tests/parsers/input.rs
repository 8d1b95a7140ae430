//! Turns the bytes of a fuzzer, or of a seeded test, into choices.
//!
//! Any bytes will do, and most lead to input that is nearly right, so no corpus is needed to start
//! from. Once they are used up, each choice is the first one.

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// `limit` is at most 256.
    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(2).then(|| make(self))
    }

    pub fn list<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }

    /// Often small, and often at the edge of a range.
    pub fn number(&mut self) -> u64 {
        match self.below(4) {
            0 => self.below(4) as u64,
            1 => u64::MAX - self.below(3) as u64,
            2 => (1 << self.below(64)) - self.below(2) as u64,
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// Up to `most` of these pieces in a row, with now and then any byte in the place of one.
    pub fn bytes(&mut self, most: usize, pieces: &[&str]) -> Vec<u8> {
        let piece = |input: &mut Self| match input.one_in(16) {
            true => vec![input.byte()],
            false => input.pick(pieces).into(),
        };
        self.list(most, piece).concat()
    }

    pub fn text(&mut self, most: usize, pieces: &[&str]) -> String {
        String::from_utf8_lossy(&self.bytes(most, pieces)).into_owned()
    }

    /// Mostly leaves `sound` alone. Else changes a few bytes, or puts the input's own in its place.
    pub fn damage(&mut self, sound: impl Into<Vec<u8>>) -> Vec<u8> {
        let mut bytes = sound.into();
        match self.below(16) {
            15 => return self.list(255, Self::byte),
            12.. => {}
            _ => return bytes,
        }
        for _ in 0..=self.below(3) {
            let place = (self.below(256) + 256 * self.below(256)) % (bytes.len() + 1);
            match self.below(4) {
                0 => bytes.truncate(place),
                1 if place < bytes.len() => drop(bytes.remove(place)),
                2 if place < bytes.len() => bytes[place] = self.byte(),
                _ => bytes.insert(place, self.byte()),
            }
        }
        bytes
    }

    pub fn damage_text(&mut self, sound: String) -> String {
        String::from_utf8_lossy(&self.damage(sound)).into_owned()
    }
}
