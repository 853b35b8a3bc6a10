import java.util.Map;
import org.apache.flink.statefun.sdk.Context;
import org.apache.flink.statefun.sdk.FunctionType;
import org.apache.flink.statefun.sdk.StatefulFunction;
import org.apache.flink.statefun.sdk.annotations.Persisted;
import org.apache.flink.statefun.sdk.spi.StatefulFunctionModule;
import org.apache.flink.statefun.sdk.state.PersistedValue;

/** Embedded binds two functions that run inside the job, and keep their state with Flink's serializers. */
public final class Embedded implements StatefulFunctionModule {
  @Override
  public void configure(Map<String, String> settings, Binder binder) {
    binder.bindFunctionProvider(new FunctionType("com.example.java", "counter"), type -> new Counter());
    binder.bindFunctionProvider(new FunctionType("com.example.java", "profile"), type -> new Profile());
  }

  static final class Counter implements StatefulFunction {
    @Persisted private final PersistedValue<Long> count = PersistedValue.of("count", Long.class);

    @Override
    public void invoke(Context context, Object message) {
      count.set(count.getOrDefault(0L) + 1);
    }
  }

  /** Flink takes a public class with public fields for a POJO. */
  public static final class Customer {
    public String name;
  }

  static final class Profile implements StatefulFunction {
    @Persisted private final PersistedValue<Customer> customer = PersistedValue.of("customer", Customer.class);

    @Override
    public void invoke(Context context, Object message) {
      Customer value = new Customer();
      value.name = context.self().id();
      customer.set(value);
    }
  }
}
