//! Ack subjects, in the short and the long form.

use ackgate::{
    engine::Coordinates,
    nats::ack_subject::{AckSubjects, Delivered, SHORT_ROOT},
    proto::store::Position,
};

use crate::input::Input;

pub fn check(input: &mut Input) -> bool {
    let name = |input: &mut Input| {
        let name = input.text(3, &["_", "ORDERS", "7", "é", "ACK", "$JS"]);
        name.replace('.', "") + input.pick(&["s", "1"])
    };
    let (stream, consumer) = (name(input), name(input));
    let (root, end) = match input.one_in(2) {
        false => (SHORT_ROOT.to_owned(), ""),
        true => (
            format!("{SHORT_ROOT}{}.{}.", name(input), name(input)),
            input.pick(&["", ".token", ".1.2"]),
        ),
    };
    let numbers = [(); 5].map(|()| input.number());
    let [_, sequence, consumer_sequence, time, pending] = numbers;
    let numbers = numbers.map(|number| number.to_string()).join(".");
    let subject = format!("{root}{stream}.{consumer}.{numbers}{end}");
    let sent = Delivered {
        root: &root,
        position: Position::new(sequence, time),
        consumer_sequence,
        pending,
    };
    assert_eq!(Delivered::parse(&subject), Some(sent));
    answers_read_back(input, &root, &stream, &consumer);
    is_read_by_its_tokens(&input.damage_text(subject))
}

/// An answer goes to the same site and consumer, and names the same message.
fn answers_read_back(input: &mut Input, root: &str, stream: &str, consumer: &str) {
    let mut subjects = AckSubjects::new(root, stream, consumer);
    let (sequence, consumer_sequence) = (input.number(), input.number());
    // Subjects share allocations, so all are built before any is read. 200 fill more than one.
    let count = if input.one_in(32) { 200 } else { 2 };
    let built: Vec<_> = (0..count)
        .map(|step| Coordinates {
            sequence: sequence.wrapping_add(step),
            consumer_sequence,
        })
        .map(|to| (to, subjects.subject(to)))
        .collect();
    for (to, subject) in built {
        let subject = str::from_utf8(&subject).expect("a subject is text");
        assert!(subject.starts_with(&format!("{root}{stream}.{consumer}.")));
        let read = Delivered::parse(subject).expect("an answer's subject is an ack subject");
        assert_eq!(
            (read.root, read.position.sequence, read.consumer_sequence),
            (root, to.sequence, to.consumer_sequence)
        );
    }
}

/// Holds the parser against the layout, written out.
fn is_read_by_its_tokens(subject: &str) -> bool {
    let read = Delivered::parse(subject);
    let tokens: Vec<_> = subject.split('.').collect();
    let (root, numbers) = match tokens[..] {
        ["$JS", "ACK", _, _, _, a, b, c, d] => (&tokens[..2], [a, b, c, d]),
        ["$JS", "ACK", _, _, _, _, _, a, b, c, d, ..] => (&tokens[..4], [a, b, c, d]),
        _ => {
            assert_eq!(read, None, "{subject:?}");
            return false;
        }
    };
    // No server writes a sign, so nothing is asked of the parser there.
    if numbers.iter().any(|token| token.starts_with(['+', '-'])) {
        return false;
    }
    let root = root.join(".") + ".";
    let expected = match numbers.map(leading_number) {
        [
            Some(sequence),
            Some(consumer_sequence),
            Some(time),
            Some(pending),
        ] => Some(Delivered {
            root: &root,
            position: Position::new(sequence, time),
            consumer_sequence,
            pending,
        }),
        _ => None,
    };
    assert_eq!(read, expected, "{subject:?}");
    read.is_some()
}

fn leading_number(token: &str) -> Option<u64> {
    let digits = token.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}
