// The API's answers, as far as the dashboard reads them. The source is coordinator/src/view.rs.

/**
 * @typedef {{name: string, explanation: string}} Explained
 * @typedef {{unix_s: number, kind: string, text: string}} LogEvent
 * @typedef {{seconds: number, violation_pct: number | null, slow_pct: number | null, mean_replicas: number, mean_decided_replicas: number}} Period
 * @typedef {{policy: "demand", headroom: number, hold_s: number, ladder?: {rungs: {replicas: number, up_to_rps: number}[]}} | {policy: "latency", threshold_s: number}} Tuning
 * @typedef {{tuning: Tuning, violation_pct: number, mean_replicas: number, starts_per_hour: number}} Candidate
 * @typedef {{policy: string, violation_pct: number, slow_pct: number, budget_spent: number, mean_replicas: number}} Simulated
 * @typedef {{pct: number, low_pct: number, replica_hours: number, replica_hours_per_30_days: number}} Saving
 * @typedef {"down" | "failing" | "missed" | "unknown" | "attention" | "starting" | "not-scaled" | "met-so-far" | "met" | "no-traffic"} State
 * @typedef {{state: State, problems: string[]}} Health
 * @typedef {{cluster: string, service: string, health: Health}} AbsentService
 * @typedef {{problems: string[], absent_services: AbsentService[], clusters: {name: string, age_s: number, nodes: number}[]}} SystemView
 * @typedef {{total: number, offset: number, events: LogEvent[]}} EventPage
 * @typedef {(number | null)[]} Column
 */

/**
 * @typedef {object} Answer
 * @property {number} requests
 * @property {number} budget_pct
 * @property {boolean} counts_requests
 * @property {Period} observed
 * @property {[Simulated, Simulated, Simulated]} simulated
 * @property {string | null} question
 * @property {Simulated | null} today
 * @property {boolean} is_ours_observed
 * @property {Saving | null} saving
 * @property {string[]} verdict
 */

/**
 * @typedef {object} ServiceView
 * @property {string} cluster
 * @property {string} service
 * @property {number} age_s
 * @property {boolean} stale
 * @property {Health} health
 * @property {number | null} needed_replicas
 * @property {{objective: {latency_s: number, percentile: number, budget: number}, min_replicas: number, max_replicas: number, policy: string, mode: string}} spec
 * @property {boolean} writes
 * @property {number | null} rps
 * @property {number} failed_rps
 * @property {number | null} percentile_s
 * @property {Period} last_hour
 * @property {Account | null} account
 * @property {{slots: number, shares_cores: boolean, pace?: object}} capacity
 * @property {{share_pct: number, mean_requests: number} | null} clumps
 * @property {number | null} budget_left_pct
 * @property {{ready: number, starting: number, unready: number, draining: number}} replicas
 * @property {number} desired_replicas
 * @property {number} proposed_replicas
 * @property {Explained} reason
 * @property {{version: number, tuning: Tuning, text: string, pinned: boolean, rungs: {text: string, in_use: boolean}[]} | null} thresholds
 * @property {{paused: boolean, pin: {replicas: number, until_unix_s: number} | null, mode: string | null, schedule: unknown[]}} orders
 * @property {boolean} acknowledged
 * @property {LogEvent | null} last_scale
 * @property {{age_s: number, cause: Explained, twin: {error: number} | null} | null} last_round
 * @property {ChangeView | null} last_change
 */

/**
 * @typedef {object} Account
 * @property {number} window_s
 * @property {number} seen_s
 * @property {number} requests
 * @property {number | null} good_pct
 * @property {number | null} burn_rate_5m
 * @property {number | null} burn_rate_1h
 */

/**
 * @typedef {object} ChangeView
 * @property {number} unix_s
 * @property {Explained} cause
 * @property {string} from
 * @property {string} to
 * @property {number | null} allowed_violation_pct
 * @property {Candidate} predicted
 * @property {Period} observed
 * @property {Candidate[]} candidates
 * @property {number | null} rolled_back_unix_s
 */

/**
 * @typedef {object} NodeView
 * @property {string} name
 * @property {string} cluster
 * @property {number} age_s
 * @property {number} cpu_cores
 * @property {number} memory_bytes
 * @property {number | null} used_cpu_cores
 * @property {number | null} used_memory_bytes
 * @property {Record<string, string>} labels
 */

/**
 * @typedef {object} Series
 * @property {number} bucket_s
 * @property {number[]} unix_s
 * @property {Column} rps
 * @property {Column} percentile_s
 * @property {Column} ready_replicas
 * @property {Column} decided_replicas
 * @property {Column} violation_pct
 * @property {Column} judged_seconds
 * @property {Column} judged_requests
 * @property {Column} slow_requests
 * @property {{unix_s: number[], predicted_mean_s: number[], observed_mean_s: number[]}} twin
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {HTMLElement} element
 * @property {() => Promise<void>} refresh Fetches the page's figures.
 * @property {(silent_s: number, system: SystemView | undefined) => void} render Shows them, `silent_s` after they were fetched.
 * @property {() => void} [close]
 */

export {};
