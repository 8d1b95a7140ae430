//! The name of a lease.

use std::fmt;

use crate::{ledger::Numbered, proto::store::Lease};

/// The run of the owner that granted it, and how many that had granted by then. As text it is 16
/// hexadecimal digits, and then the number's.
///
/// The digits are read and written by hand. With `write!` and `from_str_radix`, a message takes 6%
/// more instructions in `make bench-engine`.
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

    /// Appends the token's text.
    pub fn write(self, text: &mut String) {
        let both = u128::from(self.run) << 64 | u128::from(self.number);
        let mut digits = [0; 32];
        for (place, digit) in digits.iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(both >> (4 * place)) as usize & 15];
        }
        let digits = str::from_utf8(&digits).expect("digits are ASCII");
        let zeros = self.number.max(1).leading_zeros() as usize / 4;
        text.push_str(&digits[..16]);
        text.push_str(&digits[16 + zeros..]);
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
