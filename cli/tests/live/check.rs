//! Mistakes that `check` catches, and short forms that it takes.

use super::simuscale;

/// Whether it passed, and all that it printed.
fn check(service: &str, flags: &[&str]) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("simuscale.toml");
    std::fs::write(&file, format!("[[service]]\nname = 'api'\n{service}")).unwrap();
    let output = simuscale(&[&["check", file.to_str().unwrap()], flags].concat());
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[test]
fn each_setting_passes_or_is_refused_with_its_remedy() {
    for (service, is_valid, part) in [
        ("slo = '300ms'\nservice_time = '50ms'", true, "p95 within 300ms (budget 5%)"),
        ("slo = '300'", false, "with a unit"),
        ("slo = 300", false, "a latency such as \"300ms\""),
        ("slo = { latency = '1s', budget = '99%' }", false, "target = \"99%\", or budget = \"1%\""),
        ("slo = { latency = '1s', target = '40%' }", true, "40% of requests"),
        ("process.command = ['sh', '-c', 'true']", true, "is valid"),
        ("process.command = ['no-such-program']", false, "no program \"no-such-program\""),
        ("process.command = ['sh -c true']", false, "an item of its own"),
        ("process.command = ['./simuscale.toml']", false, "not executable"),
        ("process = { command = ['sh'], env.PATH = '/nowhere' }", false, "no program \"sh\""),
        ("process = { command = ['sh'], dir = 'nowhere' }", false, "process.dir"),
    ] {
        let (passed, said) = check(service, &[]);
        assert!(passed == is_valid && said.contains(part), "{service}: {said}");
    }
    assert!(check("process.command = ['no-such-program']", &["--skip-commands"]).0);
}
