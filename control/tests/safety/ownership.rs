use common::{
    message::{Condition, Orders, Overrides, Pin, Reason, Stamp},
    spec::{Mode, ServiceSpec},
};
use simuscale_control::{Input, leadership::Rivalry};

use crate::world::{EPOCH_S, World, name, spec};

fn order(world: &mut World, orders: Orders) {
    let overrides = Overrides {
        cluster: name("edge"),
        service: name("api"),
        version: world.controller.versions().1 + 1,
        orders,
    };
    world.controller.handle(world.now_s, &Input::Overrides(overrides)).unwrap();
}

fn write_as_another(world: &mut World, count: u32) {
    world.platform.foreign_writes += 1;
    world.set_count(count);
}

#[test]
fn o1_shadow_mode_writes_nothing_and_records_everything() {
    let mut world = World::new(ServiceSpec { mode: Mode::Shadow, ..spec() }, 1, 150.0);
    world.run(120);
    assert_eq!((world.writes, world.count(), world.outcomes.len()), (0, 1, 120));
    let advised = world.verdicts().last().unwrap().replicas;
    assert!(
        (8..=12).contains(&advised),
        "7.5 are busy, and the real queue is not ours to clear: {advised}"
    );

    order(&mut world, Orders { mode: Some(Mode::Active), ..Orders::default() });
    world.run(1);
    assert!(world.count() >= 8);
}

#[test]
fn o2_a_target_that_another_autoscaler_owns_is_only_advised_on() {
    let mut world = World::new(spec(), 2, 150.0);
    world.platform.owner = Some("HorizontalPodAutoscaler/api".to_owned());
    world.run(30);
    assert!(world.writes == 0 && world.peak() >= 8 && world.has(Condition::OwnedByAnother));
    assert!(world.outcomes[29].notes[0].contains("HorizontalPodAutoscaler/api"));
}

#[test]
fn o3_a_writer_that_keeps_resetting_is_reported_and_not_fought() {
    let mut world = World::settled(100.0);
    world.writes = 0;
    for _ in 0..120 {
        if world.count() != 2 {
            write_as_another(&mut world, 2);
        }
        world.run(5);
    }
    assert!(
        world.has(Condition::Conflict) && (3..=8).contains(&world.writes),
        "{} writes",
        world.writes
    );
}

#[test]
fn o3_a_count_that_a_person_set_to_zero_stays() {
    let mut world = World::settled(100.0);
    write_as_another(&mut world, 0);
    world.run(300);
    assert!(world.count() == 0 && world.has(Condition::SetToZero));
    write_as_another(&mut world, 1);
    world.run(10);
    assert!(world.count() >= 6 && !world.has(Condition::SetToZero));
}

#[test]
fn o4_of_two_autoscalers_without_a_lease_the_established_one_writes() {
    let mut rivals = [Rivalry::default(); 2];
    let leaders_at = |rivals: &mut [Rivalry; 2], now_s: f64, running: &[usize]| {
        let leading: Vec<usize> =
            running.iter().copied().filter(|index| rivals[*index].is_leading(now_s)).collect();
        for &sender in &leading {
            let stamp = Stamp {
                boot_id: sender as u32,
                sequence: rivals[sender].next_status(),
                ..Stamp::default()
            };
            running.iter().for_each(|index| rivals[*index].hear(now_s, *index as u32, stamp));
        }
        leading
    };
    for second in 0..60 {
        let (running, expected): (&[usize], Option<usize>) = match second {
            0..10 => (&[0], Some(0)),
            10 => (&[0, 1], None),
            11..40 => (&[0, 1], Some(0)),
            40..44 => (&[1], None),
            _ => (&[1], Some(1)),
        };
        let leading = leaders_at(&mut rivals, f64::from(second), running);
        assert!(expected.is_none_or(|leader| leading == [leader]), "at {second} s: {leading:?}");
    }
}

#[test]
fn a_pause_holds_and_a_pin_expires() {
    let mut world = World::settled(100.0);
    let count = world.count();
    order(&mut world, Orders { paused: true, ..Orders::default() });
    world.rps = 300.0;
    world.run(5);
    assert_eq!(world.counts(), [count]);

    let until_unix_s = EPOCH_S + world.now_s + 100.5;
    order(
        &mut world,
        Orders { pin: Some(Pin { replicas: 40, until_unix_s }), ..Orders::default() },
    );
    world.run(100);
    assert_eq!((world.count(), world.verdicts().last().unwrap().reason), (40, Reason::Pinned));
    world.run(100);
    assert!((15..25).contains(&world.count()));
}
