import java.net.URI;
import org.apache.flink.api.java.utils.ParameterTool;
import org.apache.flink.client.program.StreamContextEnvironment;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.DefaultExecutorServiceLoader;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.statefun.flink.core.StatefulFunctionsJob;

/**
 * Launcher starts a Flink cluster in this process, and submits Apache StateFun's own job to it as `flink run` does. Its
 * arguments are Flink's settings, and module.yaml is on the class path. The cluster outlasts the job, so that its REST
 * API can take savepoints, stop the job, and say how that went.
 */
public final class Launcher {
  public static void main(String[] args) {
    try {
      Configuration settings = ParameterTool.fromArgs(args).getConfiguration();
      MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
          .setConfiguration(settings)
          .setNumTaskManagers(1)
          .setNumSlotsPerTaskManager(settings.getInteger("parallelism.default", 1))
          .build());
      cluster.start();
      URI api = cluster.getRestAddress().get();

      Configuration client = new Configuration(settings);
      client.setString("execution.target", "remote");
      client.setInteger("rest.port", api.getPort());
      StreamContextEnvironment.setAsContext(new DefaultExecutorServiceLoader(), client, Launcher.class.getClassLoader(), false, false);
      StatefulFunctionsJob.main();

      System.out.println("The REST API is at " + api);
      Thread.currentThread().join();
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1); // The cluster's threads would keep the process.
    }
  }
}
