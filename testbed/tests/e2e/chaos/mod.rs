//! Admissions into a warning and an enforcing cluster, while every part fails in turn.
//! `CHAOS_ADMISSIONS`, `CHAOS_FAULTS` and `CHAOS_SEED` make a longer or another run.

mod checker;
mod world;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use checker::{Answered, Kind, Verdict};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use world::{Door, World};

use crate::support::*;

const CLIENTS: u64 = 6;
/// A fault lasts until its share of the admissions is answered, within these bounds.
const FAULT_TIME: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Stops the clients, also when the thread that makes the faults panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn the_promises_hold_through_faults() {
    let (admissions, faults) =
        (setting("CHAOS_ADMISSIONS", 1500), setting("CHAOS_FAULTS", world::FAULTS.len()));
    let seed = setting("CHAOS_SEED", 1) as u64;
    let (mut world, doors) = World::start();
    let (answers, sent, is_over) = (Mutex::new(Vec::new()), AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for client in 0..CLIENTS {
            let (doors, answers, sent, is_over) = (&doors, &answers, &sent, &is_over);
            scope.spawn(move || {
                let mut random = StdRng::seed_from_u64(seed * CLIENTS + client);
                while !is_over.load(Relaxed) {
                    let answer = doors[client as usize % 2].admit(sent.fetch_add(1, Relaxed), &mut random);
                    answers.lock().unwrap().push(answer);
                }
            });
        }
        let mut random = StdRng::seed_from_u64(seed);
        let mut deck = Vec::new();
        for number in 1..=faults {
            if deck.is_empty() {
                deck.extend(world::FAULTS);
            }
            let (fault, target) =
                (deck.swap_remove(random.random_range(0..deck.len())), random.random_range(0..4));
            let is_due = || sent.load(Relaxed) >= admissions * number / faults;
            world.suffer(fault, target, || {
                let start = Instant::now();
                eventually("the fault to end", || start.elapsed() > FAULT_TIME[usize::from(!is_due())]);
            });
            while !is_due() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    });

    let (answers, events) = (answers.into_inner().unwrap(), world.events_when_settled());
    let count = |verdict| answers.iter().filter(|answer| answer.verdict == verdict).count();
    let counts = [Verdict::Allow, Verdict::Warn, Verdict::Deny, Verdict::CutOff]
        .map(|verdict| (verdict, count(verdict)));
    println!(
        "seed {seed}: {} admissions, {faults} faults, {counts:?}, {} events",
        answers.len(),
        events.len()
    );
    let broken = checker::broken_promises(&answers, &events);
    assert!(broken.is_empty(), "{} broken, such as {:#?}", broken.len(), &broken[..broken.len().min(10)]);
    assert!(count(Verdict::CutOff) * 10 < answers.len(), "too few were answered: {counts:?}");

    // The same checker sees a promise that the fleet really breaks, and a record that is spoilt.
    let finds = |answers: &[Answered], events: &[(String, Verdict)], promise: &str| {
        let broken = checker::broken_promises(answers, events);
        assert!(broken.iter().any(|line| line.starts_with(promise)), "{promise}: {broken:?}");
    };
    let ask = |door: &Door| -> Vec<_> {
        (0..40).map(|_| door.admit(sent.fetch_add(1, Relaxed), &mut rand::rng())).collect()
    };
    world.apply_everywhere(&[policy("signed", "warn", "**", always("pass"))]);
    finds(&ask(&doors[1]), &[], checker::UNSIGNED_ADMITTED);
    world.apply_everywhere(&[policy("other", "enforce", "**", always("fail"))]);
    finds(&ask(&doors[0]), &[], checker::DENIED_UNDER_WARN);
    finds(&ask(&doors[1]), &[], checker::RUNNING_DENIED);
    let denied =
        answers.iter().find(|answer| answer.kind == Kind::Unsigned && answer.verdict == Verdict::Deny);
    let (own, others): (Vec<_>, Vec<_>) =
        events.iter().cloned().partition(|(id, _)| *id == denied.unwrap().id);
    finds(&answers, &others, checker::EVENT_LOST);
    finds(&answers, &[events, own].concat(), checker::EVENT_TWICE);
}
