//! Removes letters, so that they stay removed.
//!
//! After a crash a server can bring back a record that was deleted or purged, or an earlier one of
//! its subject. It never loses a subject's newest record. So a removal writes a tombstone over the
//! record. Only while a replica of 0.1.0 may read the store is a record deleted instead.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    DeadLetters,
    store::{TRIES, contended},
};
use crate::{
    ledger::Stored,
    model::DeadLetterPolicy,
    nats::{Error, NO_LIMIT},
    proto::store::{DeadLetter, Floor},
    store::records::{FLOOR, tombstone},
};

/// With a `max_age`, the floor ages out too. It is written again this often while letters are
/// being removed, so that it lasts as long as their tombstones.
const RENEW_FLOOR: Duration = Duration::from_secs(1);

impl DeadLetters {
    /// Returns whether it has gone. One that has been updated since it was at `place` may stay.
    pub async fn remove(
        &self,
        place: u64,
        letter: &DeadLetter,
        policy: DeadLetterPolicy,
    ) -> Result<bool, Error> {
        // The letter last, so that a removal that broke off is seen, and can be repeated.
        for n in 0..letter.parts {
            self.remove_part(&letter.part_subject(n), policy).await?;
        }
        if !policy.tombstones {
            return self.delete_letter(place, letter).await;
        }
        match self.replace_letter(place, letter, policy).await {
            // The account or the disk has no room for a tombstone until something has gone.
            Err(error) if error.is_full() => {
                let gone = self.delete_letter(place, letter).await?;
                self.cover(&letter.subject(), letter.dead_at(), policy)
                    .await?;
                Ok(gone)
            }
            replaced => replaced,
        }
    }

    pub(super) async fn remove_part(
        &self,
        rest: &str,
        policy: DeadLetterPolicy,
    ) -> Result<(), Error> {
        if !policy.tombstones {
            return self.records.purge(rest).await;
        }
        let replace = async {
            self.prepare(policy).await?;
            self.records.put(rest, &tombstone(0)).await
        };
        match replace.await {
            Err(error) if error.is_full() => {
                self.records.purge(rest).await?;
                self.cover(rest, 0, policy).await
            }
            replaced => replaced,
        }
    }

    async fn replace_letter(
        &self,
        mut place: u64,
        letter: &DeadLetter,
        policy: DeadLetterPolicy,
    ) -> Result<bool, Error> {
        self.prepare(policy).await?;
        let (subject, tombstone) = (letter.subject(), tombstone(letter.dead_at()));
        for _ in 0..TRIES {
            if self.records.put_if(&subject, place, &tombstone).await? {
                return Ok(true);
            }
            let is_the_same = |(now, found): &(u64, DeadLetter)| {
                *now == place
                    || found.former_places.contains(&place)
                    || (letter.parts > 0 && found.parts_id == letter.parts_id)
            };
            match self.records.get(&subject).await?.filter(is_the_same) {
                Some((now, _)) => place = now,
                None => return Ok(false),
            }
        }
        Err(contended())
    }

    /// Writes the tombstone of a record that has had to be deleted, if there is room for it now.
    async fn cover(&self, rest: &str, dead_at: u64, policy: DeadLetterPolicy) -> Result<(), Error> {
        let cover = async {
            self.prepare(policy).await?;
            self.records.put_if(rest, 0, &tombstone(dead_at)).await
        };
        match cover.await {
            Err(error) if !error.is_full() => Err(error),
            _ => Ok(()),
        }
    }

    async fn delete_letter(&self, place: u64, letter: &DeadLetter) -> Result<bool, Error> {
        if letter.parts > 0 {
            return self.records.purge(&letter.subject()).await.map(|()| true);
        }
        self.records
            .link
            .delete_message(&self.records.stream, place)
            .await
    }

    /// Before a tombstone: the server must have no limit that refuses it, and readers must know
    /// from the floor that there are tombstones.
    async fn prepare(&self, policy: DeadLetterPolicy) -> Result<(), Error> {
        let mut renewed = self.shared.floor_renewed.lock().await;
        let layout = self.records.layout().await?.ok_or(Error::NoResponders)?;
        let is_young =
            policy.max_age.is_none() || renewed.is_some_and(|at| at.elapsed() < RENEW_FLOOR);
        if layout.floor.is_some() && is_young {
            return Ok(());
        }
        let (info, _) = self.records.look().await?.ok_or(Error::NoResponders)?;
        if info.config.max_bytes > 0 && !info.config.grows() {
            let (link, stream) = (&self.records.link, &self.records.stream);
            link.update_stream(stream, |config| config.max_bytes = NO_LIMIT)
                .await?;
        }
        self.change_floor(|_| {}).await?;
        *renewed = Some(Instant::now());
        Ok(())
    }

    /// Stores the floor, and makes it if there is none.
    pub(super) async fn change_floor(&self, change: impl Fn(&mut Floor)) -> Result<(), Error> {
        for _ in 0..TRIES {
            let (info, layout) = self.records.look().await?.ok_or(Error::NoResponders)?;
            let first = Floor {
                format: Floor::NEWEST,
                first_tombstone: info.state.last_seq + 1,
                ..Floor::default()
            };
            let (place, mut floor) = layout.floor.unwrap_or((0, first));
            change(&mut floor);
            if self.records.put_if(FLOOR, place, &floor).await? {
                return self.records.look().await.map(drop);
            }
        }
        Err(contended())
    }
}
