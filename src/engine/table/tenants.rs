//! Numbers the tenants, and counts each one's messages. A tenant is here only while it has open
//! messages, or until `flow` has nothing left to remember of it.

use crate::ledger::{Hash, State};

/// A number is used again once its tenant has been removed.
pub type TenantNo = u32;

/// The tenant "", which every message has that names no other. It is never removed.
pub const NO_TENANT: TenantNo = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TenantCounts {
    /// Packed or not.
    pub open: usize,
    pub running: usize,
    pub ready: usize,
    /// Its live messages that are due, and their size.
    pub due: usize,
    pub due_bytes: usize,
}

#[derive(Default)]
pub struct Tenant {
    pub name: Box<str>,
    pub counts: TenantCounts,
    hash: Hash,
    is_changed: bool,
}

impl Tenant {
    /// Unlike its number, this is never another tenant's.
    pub fn hash(&self) -> Hash {
        self.hash
    }
}

pub struct Tenants {
    by_number: Vec<Option<Tenant>>,
    unused: Vec<TenantNo>,
    /// The seed is fixed, so that a simulation replays. No outsider can choose a `Hash`.
    numbers: hashbrown::HashMap<Hash, TenantNo, foldhash::fast::FixedState>,
    /// Those that `flow` has to look at again.
    changed: Vec<TenantNo>,
}

impl Default for Tenants {
    fn default() -> Self {
        Self {
            by_number: vec![Some(Tenant::default())],
            unused: Vec::new(),
            numbers: Default::default(),
            changed: Vec::new(),
        }
    }
}

impl std::ops::Index<TenantNo> for Tenants {
    type Output = Tenant;

    fn index(&self, number: TenantNo) -> &Tenant {
        let tenant = self.by_number[number as usize].as_ref();
        tenant.expect("a tenant stays while it is in use")
    }
}

impl Tenants {
    /// How many there are besides "".
    pub fn named(&self) -> usize {
        self.numbers.len()
    }

    pub fn find(&self, state: &State, name: &str) -> Option<TenantNo> {
        match name {
            "" => Some(NO_TENANT),
            name => self.numbers.get(&state.hash(name)).copied(),
        }
    }

    /// All numbers that are in use are below this.
    pub fn end(&self) -> TenantNo {
        self.by_number.len() as TenantNo
    }

    pub fn get(&self, number: TenantNo) -> Option<&Tenant> {
        self.by_number.get(number as usize)?.as_ref()
    }

    /// The one with the most open messages. It looks at all tenants.
    pub fn largest(&self) -> &Tenant {
        let all = self.by_number.iter().flatten();
        all.max_by_key(|tenant| tenant.counts.open)
            .unwrap_or(&self[NO_TENANT])
    }

    /// Counts one more open message for a tenant, and adds the tenant if it is new.
    pub fn open(&mut self, state: &State, name: &str) -> TenantNo {
        let number = match name {
            "" => NO_TENANT,
            name => self.find_or_add(state.hash(name), name),
        };
        self.change(number).open += 1;
        number
    }

    fn find_or_add(&mut self, hash: Hash, name: &str) -> TenantNo {
        *self.numbers.entry(hash).or_insert_with(|| {
            let number = self.unused.pop().unwrap_or_else(|| {
                self.by_number.push(None);
                self.by_number.len() as TenantNo - 1
            });
            let name = name.into();
            self.by_number[number as usize] = Some(Tenant {
                name,
                hash,
                ..Tenant::default()
            });
            number
        })
    }

    /// Notes that something has happened to a tenant, and gives its counts for changing.
    #[inline]
    pub fn change(&mut self, number: TenantNo) -> &mut TenantCounts {
        let tenant = self.by_number[number as usize].as_mut();
        let tenant = tenant.expect("a tenant stays while it is in use");
        if !std::mem::replace(&mut tenant.is_changed, true) {
            self.changed.push(number);
        }
        &mut tenant.counts
    }

    pub fn next_changed(&mut self) -> Option<TenantNo> {
        let number = self.changed.pop()?;
        self.by_number[number as usize].as_mut()?.is_changed = false;
        Some(number)
    }

    /// For a tenant that `next_changed` has just given.
    pub fn remove(&mut self, number: TenantNo) {
        let tenant = self.by_number[number as usize]
            .take()
            .expect("a tenant is removed once");
        assert!(
            number != NO_TENANT && tenant.counts.open == 0 && !tenant.is_changed,
            "only an idle tenant is removed"
        );
        self.numbers.remove(&tenant.hash);
        self.unused.push(number);
    }
}
