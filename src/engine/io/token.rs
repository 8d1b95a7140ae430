//! The name of a lease.

use std::fmt;

use crate::{ledger::Numbered, proto::store::Lease};

/// The run of the owner that granted it, and how many that had granted by then. As text it is 16
/// hexadecimal digits, and then the number's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    pub run: u64,
    pub number: u64,
}

impl Token {
    /// Takes only the one way in which each is written.
    pub fn parse(text: &str) -> Option<Self> {
        let read = |digits: &[u8]| {
            digits.iter().try_fold(0u64, |sum, &digit| match digit {
                b'0'..=b'9' => Some(sum << 4 | u64::from(digit - b'0')),
                b'a'..=b'f' => Some(sum << 4 | u64::from(digit - b'a' + 10)),
                _ => None,
            })
        };
        let (run, number) = text.as_bytes().split_at_checked(16)?;
        let is_plain = (1..=16).contains(&number.len()) && number[0] != b'0';
        Some(Self {
            run: read(run)?,
            number: read(number)?,
        })
        .filter(|_| is_plain)
    }

    /// Appends its text. Every delivery needs that, and `write!` is slow.
    pub fn write(self, text: &mut String) {
        let digits = |number: u64, count: u32| {
            let digit =
                move |place: u32| b"0123456789abcdef"[(number >> (4 * place)) as usize & 15];
            (0..count).rev().map(digit).map(char::from)
        };
        text.extend(digits(self.run, 16));
        text.extend(digits(self.number, self.number.max(1).ilog2() / 4 + 1));
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

impl Numbered for Token {
    fn number(&self) -> u64 {
        self.number
    }
}

impl Lease {
    pub fn token(&self) -> Token {
        Token {
            run: self.run,
            number: self.number,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Token;

    #[test]
    fn no_two_texts_name_one_lease() {
        let token = Token {
            run: 0xab,
            number: 0xc0,
        };
        assert_eq!(Token::parse(&token.to_string()), Some(token));
        for other in [
            "00000000000000ab0c0",
            "00000000000000ABc0",
            "00000000000000ab",
            "00000000000000ab100000000000000c0",
            "é",
        ] {
            assert_eq!(Token::parse(other), None, "{other}");
        }
    }
}
