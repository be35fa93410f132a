import java.util.Locale;

/** Tells the harness how long a job took, and how much CPU time the process has used so far. */
class Report {
  static void job(double seconds) {
    long cpuMillis = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis();
    System.out.printf(Locale.ROOT, "job-finished %.6f %.3f%n", seconds, cpuMillis / 1e3);
  }
}
