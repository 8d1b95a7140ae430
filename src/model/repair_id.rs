//! The name of a repair.

use std::fmt;

use super::names::is_name;

/// Names a repair. It holds the target, so that any replica knows whom to ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepairId {
    pub target: String,
    /// 48 bits, and never zero, which stands for live traffic.
    pub number: u64,
}

impl RepairId {
    pub fn new(target: &str, number: u64) -> Self {
        Self {
            target: target.to_owned(),
            number,
        }
    }

    /// The same for the same request, so that a call that is repeated starts nothing new.
    pub fn of_request(target: &str, request_id: &str) -> Self {
        let hash = siphasher::sip::SipHasher13::new().hash(request_id.as_bytes());
        Self::new(target, (hash >> 16).max(1))
    }

    /// Empty for the number zero.
    pub fn in_words(target: &str, number: u64) -> String {
        if number == 0 {
            String::new()
        } else {
            Self::new(target, number).to_string()
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (target, digits) = text.rsplit_once('-')?;
        let id = Self::new(target, u64::from_str_radix(digits, 16).ok()?);
        (is_name(target) && id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for RepairId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:012x}", self.target, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::RepairId;

    #[test]
    fn an_id_reads_back() {
        let id = RepairId::of_request("pay-eu", "a request");
        assert_eq!(RepairId::parse(&id.to_string()), Some(id));
        for wrong in [
            "",
            "billing",
            "billing-1",
            "a.b-000000000001",
            "a-+00000000001",
        ] {
            assert_eq!(RepairId::parse(wrong), None, "{wrong}");
        }
    }
}
