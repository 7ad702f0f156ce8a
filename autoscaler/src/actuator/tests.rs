use anyhow::ensure;

use super::*;

#[derive(Default)]
struct FakePlatform {
    count: u32,
    attempts: u32,
    is_refusing: bool,
    loses_answers: bool,
}

impl Actuator for FakePlatform {
    const READ_EVERY: Duration = Duration::from_millis(1);

    async fn read(&mut self) -> anyhow::Result<Target> {
        Ok(Target { desired: Some(self.count), ..Target::default() })
    }

    async fn write(&mut self, _from: u32, to: u32, _: WritePermit) -> anyhow::Result<bool> {
        self.attempts += 1;
        ensure!(!self.is_refusing, "forbidden");
        self.count = to;
        ensure!(!self.loses_answers, "connection reset");
        Ok(true)
    }
}

/// The controller wishes, the task takes one turn, and the controller hears the last of it.
async fn round(driver: &mut Driver, task: &mut DriverTask<FakePlatform>, replicas: u32) -> Input {
    driver.wish(Some(replicas));
    let target = task.actuator.read().await.unwrap();
    task.follow(target).await;
    std::iter::from_fn(|| driver.next_input()).last().unwrap()
}

fn reading(count: u32, foreign_writes: u32) -> Input {
    Input::Target(Target { desired: Some(count), foreign_writes, ..Target::default() })
}

#[tokio::test]
async fn a_wish_from_before_a_foreign_write_is_not_written() {
    let (mut driver, mut task) =
        Driver::with_task(FakePlatform { count: 2, ..FakePlatform::default() });
    round(&mut driver, &mut task, 5).await;
    assert_eq!(std::mem::take(&mut task.actuator.count), 5);
    assert_eq!(round(&mut driver, &mut task, 6).await, reading(0, 1));
    assert_eq!(task.actuator.count, 0);
    round(&mut driver, &mut task, 6).await;
    assert_eq!(task.actuator.count, 6);
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_is_still_ours() {
    let platform = FakePlatform { count: 2, loses_answers: true, ..FakePlatform::default() };
    let (mut driver, mut task) = Driver::with_task(platform);
    round(&mut driver, &mut task, 5).await;
    assert_eq!(round(&mut driver, &mut task, 5).await, reading(5, 0));
}

#[tokio::test]
async fn a_refused_write_waits_its_turn_and_stays_reported() {
    let platform = FakePlatform { count: 2, is_refusing: true, ..FakePlatform::default() };
    let (mut driver, mut task) = Driver::with_task(platform);
    round(&mut driver, &mut task, 5).await;
    task.refusal.as_mut().unwrap().retry_at += Duration::from_secs(3_600);
    let refusal = Input::TargetError("cannot set the count to 5: forbidden".to_owned());
    assert_eq!(round(&mut driver, &mut task, 5).await, refusal);
    assert_eq!(task.actuator.attempts, 1);
    assert_eq!(round(&mut driver, &mut task, 2).await, reading(2, 0));
}

#[tokio::test]
async fn a_permit_lapses_with_the_lead_a_stuck_main_loop_or_the_service() {
    let (mut driver, task) = Driver::with_task(FakePlatform::default());
    let permit = WritePermit(task.wishes.clone());
    driver.wish(Some(5));
    assert!(permit.is_valid());
    driver.wish.send_modify(|wish| wish.as_mut().unwrap().made -= WISH_KEEPS_FOR);
    assert!(!permit.is_valid());
    driver.wish(Some(5));
    driver.withdraw();
    assert!(!permit.is_valid());
    driver.wish(Some(5));
    drop(driver);
    assert!(!permit.is_valid());
}
