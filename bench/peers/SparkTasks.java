import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Arguments: noop|tiny COUNT RUNS. A run is one job of COUNT tasks, or the median of COUNT jobs. */
public class SparkTasks {
  public static void main(String[] args) {
    int count = Integer.parseInt(args[1]);
    try (JavaSparkContext sc = SparkJobs.context()) {
      for (int run = 1; run <= Integer.parseInt(args[2]); run++) {
        Report.job(switch (args[0]) {
          case "noop" -> medianSeconds(1, () -> noop(sc, count));
          case "tiny" -> medianSeconds(count, () -> tiny(sc));
          default -> throw new IllegalArgumentException(args[0]);
        });
      }
    }
  }

  static void noop(JavaSparkContext sc, int tasks) {
    long ran = sc.parallelize(Collections.nCopies(tasks, 1), tasks).count();
    if (ran != tasks) throw new IllegalStateException(ran + " tasks ran");
  }

  static void tiny(JavaSparkContext sc) {
    var byParity = sc.parallelize(List.of(0, 1, 2, 3), 2).mapToPair(n -> new Tuple2<>(n % 2, n));
    Map<Integer, Integer> sums = byParity.reduceByKey(Integer::sum, 2).collectAsMap();
    if (!Map.of(0, 2, 1, 4).equals(sums)) throw new IllegalStateException("wrong sums: " + sums);
  }

  static double medianSeconds(int jobs, Runnable job) {
    long[] nanos = new long[jobs];
    for (int i = 0; i < jobs; i++) {
      long start = System.nanoTime();
      job.run();
      nanos[i] = System.nanoTime() - start;
    }
    Arrays.sort(nanos);
    return (nanos[(jobs - 1) / 2] + nanos[jobs / 2]) / 2e9;
  }
}
