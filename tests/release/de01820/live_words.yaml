# By folder of the source: the keys and states of /status, and the values of metrics' labels that the source spells out.
.: [OutOfResource, SMTAlignmentError, TopologyAffinityError, UnexpectedAdmissionError, bound, cycle, error, failed, gated,
  held, other, placed, refused, unschedulable, us]
autoscaler: [BackingOff, Blocked, Delayed, DeleteUnregistered, Fits, Halted, Needed, NoPlace, NotOptedIn, Ready, Repack,
  Repacking, ScaleDown, ScaleUp, Unneeded, Upcoming, action, count, counts, decisions, dryRun, empty, group, groups, halted,
  leader, leaving, machine, max, message, min, name, namespace, node, nodes, pods, providerGroup, reason, registered, scaleDownPaused,
  seconds, state, status, stuck, target, time, underutilized, unregistered, upcoming, warnings]
